//! Replaces this process with another command, as `env` does.

use std::io;
use std::process::Command;

use super::console::Console;
use super::outcome::{Failure, Status};
use crate::diagnostic::text::quoted;

/// The subcommands that exit with a child's status, and so use 125 for their own failures.
pub(super) const SUBCOMMANDS: [&str; 2] = ["record", "run"];

/// Replaces this process with `command`. It returns only if the command cannot start.
pub(super) fn exec(command: &mut Command, console: &mut Console) -> Failure {
    console.flush();
    let error = system::replace_process(command);
    let (status, cause) = match error.kind() {
        io::ErrorKind::NotFound => (Status::CommandNotFound, "command not found".to_owned()),
        _ => (Status::CommandCannotRun, error.to_string()),
    };
    let program = quoted(&command.get_program().to_string_lossy());
    Failure::NotStarted(status, format!("cannot run {program}: {cause}"))
}

/// Gives child commands the default SIGPIPE action. It is for a host, such as Python, that ignored
/// the signal itself before it loaded this code.
pub fn assume_default_sigpipe() {
    #[cfg(unix)]
    system::CALLER_IGNORED_SIGPIPE.store(false, std::sync::atomic::Ordering::Relaxed);
}

#[cfg(unix)]
#[allow(unsafe_code, reason = "the standard library has no signal handling")]
mod system {
    use std::os::unix::process::CommandExt;
    use std::process::Command;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::{io, mem, ptr};

    pub(super) static CALLER_IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);

    /// Rust's runtime ignores SIGPIPE before `main`, so the caller's choice is read at load time.
    #[used]
    #[cfg_attr(
        target_vendor = "apple",
        unsafe(link_section = "__DATA,__mod_init_func")
    )]
    #[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
    static AT_LOAD: extern "C" fn() = save_sigpipe;

    extern "C" fn save_sigpipe() {
        // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
        let handler = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
            action.sa_sigaction
        };
        CALLER_IGNORED_SIGPIPE.store(handler == libc::SIG_IGN, Ordering::Relaxed);
    }

    fn ignore_sigpipe() -> io::Result<()> {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        Ok(())
    }

    /// `exec` keeps the signal mask and the other dispositions, but resets SIGPIPE to its default.
    pub(super) fn replace_process(command: &mut Command) -> io::Error {
        if CALLER_IGNORED_SIGPIPE.load(Ordering::Relaxed) {
            // SAFETY: the function makes one async-signal-safe call.
            unsafe { command.pre_exec(ignore_sigpipe) };
        }
        let error = command.exec();
        // Reporting the failure to a closed pipe must not replace its status with a signal.
        ignore_sigpipe().err().unwrap_or(error)
    }
}

#[cfg(not(unix))]
#[allow(unsafe_code, reason = "the standard library has no signal handling")]
mod system {
    use std::io;
    use std::process::{self, Command};

    use crate::cli::outcome::Status;

    /// The console sends Ctrl-C to the child too, which decides how to handle it.
    #[cfg(windows)]
    fn ignore_ctrl_c_in_parent() {
        type Handler = extern "system" fn(u32) -> i32;
        #[link(name = "kernel32")]
        unsafe extern "system" {
            fn SetConsoleCtrlHandler(handler: Option<Handler>, add: i32) -> i32;
        }
        // A handler is used because the child would inherit the flag that ignores the event.
        extern "system" fn handled(_event: u32) -> i32 {
            1
        }
        // SAFETY: the handler has the documented signature, and touches nothing.
        unsafe { SetConsoleCtrlHandler(Some(handled), 1) };
    }

    pub(super) fn replace_process(command: &mut Command) -> io::Error {
        #[cfg(windows)]
        ignore_ctrl_c_in_parent();
        match command.status() {
            // These statuses have 32 bits, more than `main` can return.
            Ok(status) => process::exit(status.code().unwrap_or(Status::OwnFailure as i32)),
            Err(error) => error,
        }
    }
}
