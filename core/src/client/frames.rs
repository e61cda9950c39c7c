//! Cutting a byte stream into frames.

use bytes::{Bytes, BytesMut};

use crate::wire::{FrameError, frame_len};

/// Reassembles the frames of one connection. Only a frame that straddles two reads is copied.
#[derive(Debug, Default)]
pub struct Frames {
    partial: BytesMut,
}

impl Frames {
    /// Takes the next whole frame. `None` means that all of `read` is used up.
    pub fn take(&mut self, read: &mut Bytes) -> Result<Option<Bytes>, FrameError> {
        if self.partial.is_empty()
            && let Some(len) = frame_len(read)?.filter(|&len| len <= read.len())
        {
            return Ok(Some(read.split_to(len)));
        }
        while !read.is_empty() {
            let len = frame_len(&self.partial)?;
            let missing = len.unwrap_or(size_of::<u32>()) - self.partial.len();
            self.partial.reserve(missing);
            self.partial.extend_from_slice(&read.split_to(missing.min(read.len())));
            if len == Some(self.partial.len()) {
                return Ok(Some(std::mem::take(&mut self.partial).freeze()));
            }
        }
        Ok(None)
    }
}
