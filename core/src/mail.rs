//! What workers send each other.

/// One batch of messages from one worker to another. Opaque to adapters.
#[derive(Debug)]
pub struct Mail {}
