//! The controller as a plain CSI server: the real program and the real SDK, against the simulator.

mod classes;
mod failures;
mod gids;
mod harness;
mod reuse;
mod sanity;
