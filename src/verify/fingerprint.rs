//! What an embedding model or a reranker gives for a few synthetic texts, and whether two routes
//! give the same.

use serde::{Deserialize, Serialize};

use crate::canonical::{Batch, ModelKind, Vector};
use crate::json::Text;

/// One minus the cosine. For MiniLM, Q8_0 is about a tenth of this from F32, and Q4_0 five times.
pub const VECTOR_DISTANCE_MAX: f64 = 0.005;
/// Scores are from 0 to 1.
const SCORE_DISTANCE_MAX: f64 = 0.05;
/// Two documents must keep their order if the odds of one are this many times the other's.
const CLEAR_ODDS_RATIO: f64 = 2.0;
/// Unrelated texts that are closer than this show that a route ignores its input.
const SPREAD_MIN: f64 = 1e-4;

// Stored fingerprints are of these texts, so they can never change. The first is the shortest.
static QUERY: Text = Text::from_static("When do bees leave the hive?");
static TEXTS: [Text; 6] = [
    Text::from_static("Bees fly at dawn."),
    Text::from_static(
        "Worker bees leave the hive in the morning, once the air is warm enough for them to fly, \
         and they return before dark.",
    ),
    Text::from_static("A hive in winter keeps warm by shivering, and lives on its honey."),
    Text::from_static("The 07:42 train to Zürich was CANCELLED; refunds take 3 days."),
    Text::from_static(r"fn area(r: f64) -> f64 {\n    PI * r * r\n}"),
    Text::from_static("La bibliothèque ferme à midi. 图书馆中午关门。"),
];

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fingerprint {
    Vectors(Vec<Vector>),
    /// They are from 0 to 1.
    Scores(Vec<f64>),
}

/// How a route's answers compare with a fingerprint.
pub struct FingerprintMatch {
    /// The largest over the texts, and the most that is allowed. `None` if the shapes differ.
    pub distance: Option<(f64, f64)>,
    /// Why the route does not match.
    pub mismatch: Option<String>,
}

impl Fingerprint {
    pub fn texts(kind: ModelKind) -> Batch<'static> {
        Batch {
            query: (kind == ModelKind::Rerank).then_some(&QUERY),
            inputs: &TEXTS,
        }
    }

    pub fn kind(&self) -> ModelKind {
        match self {
            Self::Vectors(_) => ModelKind::Embedding,
            Self::Scores(_) => ModelKind::Rerank,
        }
    }

    pub fn dimensions(&self) -> Option<u32> {
        match self {
            Self::Vectors(vectors) => u32::try_from(vectors.first()?.dimensions()).ok(),
            Self::Scores(_) => None,
        }
    }

    /// Whether the answers depend on the texts, as those of a working model do.
    pub fn tells_texts_apart(&self) -> bool {
        match self {
            Self::Vectors(vectors) => {
                let differs = |pair: &[Vector]| pair[0].distance(&pair[1]) > Some(SPREAD_MIN);
                // A reranker may give its one score as a vector.
                self.dimensions() > Some(1) && vectors.windows(2).all(differs)
            }
            Self::Scores(scores) => scores.iter().any(|it| (it - scores[0]).abs() > SPREAD_MIN),
        }
    }

    pub fn compare(&self, answers: &Self) -> FingerprintMatch {
        match (self, answers) {
            (Self::Vectors(ours), Self::Vectors(theirs)) => compare_vectors(ours, theirs),
            (Self::Scores(ours), Self::Scores(theirs)) => compare_scores(ours, theirs),
            _ => FingerprintMatch {
                distance: None,
                mismatch: Some("the fingerprint is of another kind of model".into()),
            },
        }
    }

    /// The answers that the most others match. Of equals, it is the first.
    pub fn most_agreed<'a>(answers: &[&'a Self]) -> Option<&'a Self> {
        let votes = |one: &Self| {
            let matching = answers
                .iter()
                .filter(|it| one.compare(it).mismatch.is_none());
            matching.count()
        };
        answers.iter().rev().copied().max_by_key(|it| votes(it))
    }
}

fn compare_vectors(ours: &[Vector], theirs: &[Vector]) -> FingerprintMatch {
    let mut distances = ours.iter().zip(theirs).map(|(a, b)| a.distance(b));
    let distance = distances.try_fold(0.0, |most, it| Some(it?.max(most)));
    let mismatch = match distance {
        None => Some("its vectors have other dimensions than the fingerprint's".into()),
        Some(..=VECTOR_DISTANCE_MAX) => None,
        Some(distance) => Some(format!(
            "its vectors are at cosine {:.3} to the fingerprint, and {} is needed: check its \
             weights, quantization and pooling",
            1.0 - distance,
            1.0 - VECTOR_DISTANCE_MAX,
        )),
    };
    let distance = distance.map(|it| (it, VECTOR_DISTANCE_MAX));
    FingerprintMatch { distance, mismatch }
}

fn compare_scores(ours: &[f64], theirs: &[f64]) -> FingerprintMatch {
    let pairs = || ours.iter().zip(theirs);
    let distance = pairs().map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    let is_clearly_above = |a: f64, b: f64| a * (1.0 - b) > CLEAR_ODDS_RATIO * b * (1.0 - a);
    let swaps = pairs().any(|(&our_a, their_a)| {
        pairs().any(|(&our_b, their_b)| is_clearly_above(our_a, our_b) && their_a < their_b)
    });
    let mismatch = if swaps {
        Some("it ranks the documents in another order than the fingerprint".into())
    } else {
        (distance > SCORE_DISTANCE_MAX).then(|| {
            format!(
                "its scores are up to {distance:.2} from the fingerprint's, and \
                 {SCORE_DISTANCE_MAX} is allowed"
            )
        })
    };
    let distance = Some((distance, SCORE_DISTANCE_MAX));
    FingerprintMatch { distance, mismatch }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_angle(angle: f32) -> Fingerprint {
        let vector = |angle: f32| Vector::from_numbers(&[angle.cos(), angle.sin()]).unwrap();
        Fingerprint::Vectors(vec![vector(0.0), vector(1.0 + angle)])
    }

    #[test]
    fn the_majority_sets_the_fingerprint_and_a_tie_goes_to_the_first() {
        let [odd, usual, close] = [0.5, 0.0, 0.05].map(at_angle);
        assert_eq!(
            Fingerprint::most_agreed(&[&odd, &usual, &close]),
            Some(&usual)
        );
        assert_eq!(Fingerprint::most_agreed(&[&odd, &usual]), Some(&odd));
    }

    #[test]
    fn a_fingerprint_survives_being_stored() {
        for fingerprint in [at_angle(0.3), Fingerprint::Scores(vec![0.25, 1e-7])] {
            let stored = serde_json::to_string(&fingerprint).unwrap();
            assert_eq!(serde_json::from_str(&stored).ok(), Some(fingerprint));
        }
    }

    #[test]
    fn rerankers_must_agree_in_order_and_scale() {
        let ours = Fingerprint::Scores(vec![0.9, 0.5, 0.49, 0.01, 0.001]);
        let mismatch =
            |scores: [f64; 5]| ours.compare(&Fingerprint::Scores(scores.into())).mismatch;
        assert_eq!(mismatch([0.92, 0.48, 0.5, 0.012, 0.002]), None);
        assert!(
            mismatch([0.9, 0.5, 0.49, 0.001, 0.01])
                .unwrap()
                .contains("order")
        );
        assert!(
            mismatch([0.7, 0.5, 0.49, 0.01, 0.001])
                .unwrap()
                .contains("0.20")
        );
    }
}
