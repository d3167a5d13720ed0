//! Checks the source against the rules of `docs/architecture.md`. Test code is exempt.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

/// The segments of a path, from the crate's root.
type ItemPath = Vec<String>;

#[test]
fn a_folder_imports_only_folders_of_earlier_rows() {
    let (modules, rows) = (Modules::read(), folder_rows());
    let folders = modules.0.keys().filter(|path| path.len() == 1);
    let folders: Vec<_> = folders.map(|path| &path[0]).collect();
    assert_eq!(folders, Vec::from_iter(rows.keys()), "src, and the table");

    let upward = modules
        .imports()
        .into_iter()
        .filter(|(from, to)| from[0] != to[0] && rows[&to[0]] >= rows[&from[0]]);
    assert_none(upward.map(|(from, to)| format!("{} imports {}", from.join("/"), to.join("/"))));
}

#[test]
fn sibling_files_form_no_import_cycle() {
    let mut edges = BTreeSet::new();
    for (from, to) in Modules::read().imports() {
        // A path that begins with the other is a parent and its child.
        if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
            edges.insert((from[..=fork].join("/"), to[..=fork].join("/")));
        }
    }
    let in_cycle = edges.iter().filter(|(from, to)| reaches(&edges, to, from));
    assert_none(in_cycle.map(|(from, to)| format!("{from} imports {to}, which leads back")));
}

#[test]
fn no_two_public_types_share_a_name() {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for (path, module) in Modules::read().0 {
        // Each command of the command line has its arguments in a `Command`.
        for name in module.public_types.into_iter().filter(|it| it != "Command") {
            places.entry(name).or_default().push(path.join("/"));
        }
    }
    let repeated = places.iter().filter(|(_, places)| places.len() > 1);
    assert_none(repeated.map(|(name, places)| format!("{name} is in {}", places.join(" and "))));
}

#[track_caller]
fn assert_none(breaches: impl Iterator<Item = String>) {
    let breaches: Vec<_> = breaches.collect();
    assert!(breaches.is_empty(), "\n{}", breaches.join("\n"));
}

fn reaches(edges: &BTreeSet<(String, String)>, start: &str, goal: &str) -> bool {
    let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
    while let Some(node) = open.pop() {
        let next = edges.iter().filter(|(from, _)| from == node);
        open.extend(next.map(|(_, to)| &**to).filter(|&to| seen.insert(to)));
    }
    seen.contains(goal)
}

/// Each folder that the table of folders names, with the number of its row.
fn folder_rows() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|it| !it.starts_with("| Folder |"));
    let rows = table.take_while(|line| line.starts_with('|')).enumerate();
    rows.flat_map(|(number, row)| {
        let first_cell = row.split('|').nth(1).unwrap();
        let names = first_cell.split('`').skip(1).step_by(2);
        names.map(move |name| (name.to_owned(), number))
    })
    .collect()
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Every module that has a file.
struct Modules(BTreeMap<ItemPath, Module>);

#[derive(Default)]
struct Module {
    children: Vec<String>,
    /// The paths that it names, as written.
    paths: Vec<ItemPath>,
    /// What each name that a `use` brings in stands for, as written.
    aliases: BTreeMap<String, ItemPath>,
    public_types: Vec<String>,
}

impl Modules {
    fn read() -> Self {
        let (mut modules, mut open) = (BTreeMap::new(), vec![ItemPath::new()]);
        while let Some(path) = open.pop() {
            let mut module = Module::default();
            let source = fs::read_to_string(file_of(&path)).unwrap();
            module.visit_file(&syn::parse_file(&source).unwrap());
            open.extend(module.children.iter().map(|child| joined(&path, child)));
            modules.insert(path, module);
        }
        Self(modules)
    }

    /// Each module, with each module that defines something it names.
    fn imports(&self) -> BTreeSet<(ItemPath, ItemPath)> {
        let all = self.0.iter().flat_map(|(from, module)| {
            let defining = module.paths.iter().filter_map(|it| self.resolve(from, it));
            defining.map(|to| (from.clone(), to))
        });
        all.filter(|(from, to)| !from.is_empty() && !to.is_empty())
            .collect()
    }

    /// Follows a path through re-exports to the module that defines it, if that is one of ours.
    fn resolve(&self, from: &ItemPath, written: &[String]) -> Option<ItemPath> {
        let mut at = from.clone();
        for (position, segment) in written.iter().enumerate() {
            let module = &self.0[&at];
            match segment.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if module.children.contains(segment) => at.push(segment.clone()),
                _ => match module.aliases.get(segment).filter(|it| it[0] != *segment) {
                    Some(alias) => {
                        return self.resolve(&at, &[alias, &written[position + 1..]].concat());
                    }
                    None => return (position > 0).then_some(at),
                },
            }
        }
        Some(at)
    }
}

fn file_of(module: &[String]) -> PathBuf {
    let base = root().join("src").join(module.join("/"));
    match module {
        [] => base.join("lib.rs"),
        _ if base.is_dir() => base.join("mod.rs"),
        _ => base.with_extension("rs"),
    }
}

fn joined(path: &[String], name: impl ToString) -> ItemPath {
    [path, &[name.to_string()]].concat()
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let (item, alias) = match tree {
            syn::UseTree::Path(it) => return self.add_use(&joined(prefix, &it.ident), &it.tree),
            syn::UseTree::Group(it) => {
                return it.items.iter().for_each(|tree| self.add_use(prefix, tree));
            }
            syn::UseTree::Glob(_) => return self.paths.push(prefix.to_vec()),
            syn::UseTree::Name(it) if it.ident == "self" => {
                (prefix.to_vec(), prefix[prefix.len() - 1].clone())
            }
            syn::UseTree::Name(it) => (joined(prefix, &it.ident), it.ident.to_string()),
            syn::UseTree::Rename(it) => (joined(prefix, &it.ident), it.rename.to_string()),
        };
        self.aliases.insert(alias, item.clone());
        self.paths.push(item);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &syn::Item) {
        use syn::Item;
        match item {
            Item::Mod(it) if it.attrs.iter().any(is_for_tests) => return,
            Item::Mod(it) if it.content.is_none() => self.children.push(it.ident.to_string()),
            Item::Use(it) => self.add_use(&[], &it.tree),
            Item::Struct(syn::ItemStruct { vis, ident, .. })
            | Item::Enum(syn::ItemEnum { vis, ident, .. })
            | Item::Trait(syn::ItemTrait { vis, ident, .. })
                if !matches!(vis, syn::Visibility::Inherited) =>
            {
                self.public_types.push(ident.to_string());
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|it| it.ident.to_string());
        self.paths.push(segments.collect());
        visit::visit_path(self, path);
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_for_tests(attribute: &syn::Attribute) -> bool {
    let condition = attribute.meta.require_list();
    condition.is_ok_and(|it| it.path.is_ident("cfg") && it.tokens.to_string() == "test")
}
