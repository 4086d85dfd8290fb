//! Writes settings as the variables that a runtime reads.

#[allow(dead_code, reason = "the commands that print variables come next")]
mod shell;

#[allow(unused_imports, reason = "the commands that print variables come next")]
pub(crate) use shell::Shell;
