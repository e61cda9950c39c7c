//! Taking a timer back, by the handle that its send was given.

use super::exchange::{Exchange, Handled};
use super::pending::Awaits;
use crate::intake::recall::Handle;
use crate::operation::ShardOp;

impl Exchange<'_> {
    pub(super) fn recall(&mut self) -> Handled {
        let (name, handle) = (self.frame.text("topic")?, self.frame.text("recallHandle")?);
        let (shard, recall) = Handle::decode(&handle, &name, self.cx)?;
        let caller = self.caller(Awaits::Recall(recall.unique_key.as_str().into()));
        self.cx.post.ask_shard(shard, ShardOp::Recall(caller, Box::new(recall)));
        Ok(())
    }
}
