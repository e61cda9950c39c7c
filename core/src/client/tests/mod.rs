//! Short stories on a virtual clock, against a server that does as each story says.

mod assignment;
mod caller;
mod consumer;
mod producer;
mod stage;
