//! What a client's API promises, where APIs differ.

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Conventions: u8 {
        /// The reply names the stop string that matched, so no engine may match them.
        const NAMES_STOP = 1;
        /// On a model with no vision, a note stands for an image in the history or from a tool.
        const NOTES_OLD_IMAGES = 1 << 1;
        /// The model is told when a search was forced and the gateway has none.
        const NOTES_MISSING_SEARCH = 1 << 2;
        /// Clients take a call for whole when the next begins, so only the first can be live.
        const ONE_OPEN_CALL = 1 << 3;
        /// Clients give up on a stream of nothing but keep-alives, so a held call goes live first.
        const IDLE_LIMIT = 1 << 4;
    }
}
