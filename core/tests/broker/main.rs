//! Short stories about one worker, on a virtual clock and a disk that forgets all it may.

mod allocations;
mod clocks;
mod dead_letters;
mod disk;
mod full_disk;
mod new_groups;
mod overload;
mod power_cuts;
mod quirks;
mod released_format;
mod retention;
mod rig;
mod traffic;
