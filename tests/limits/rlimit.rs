//! Runs the binary under caps, so that a limit which does not hold fails a test and not the machine.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::MIB;
use crate::support::binary::{Run, Sandbox};

/// Many times what any test needs without optimisation.
const CPU_SECONDS: u64 = 600;

#[allow(unsafe_code, reason = "the standard library cannot set limits")]
fn cap(command: &mut Command, mebibytes: usize) {
    let limits = [
        (libc::RLIMIT_AS, (mebibytes * MIB) as u64),
        (libc::RLIMIT_CPU, CPU_SECONDS),
        (libc::RLIMIT_CORE, 0),
    ];
    let set_limits = move || {
        for (resource, most) in limits {
            let limit = libc::rlimit {
                rlim_cur: most,
                rlim_max: most,
            };
            // SAFETY: the pointer is to a live `rlimit`.
            if unsafe { libc::setrlimit(resource, &limit) } != 0 {
                return Err(std::io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // Each thread reserves addresses, and the cap must mean the same on any number of cores.
    command.envs([("MALLOC_ARENA_MAX", "1"), ("RAYON_NUM_THREADS", "2")]);
    // SAFETY: between fork and exec the closure makes only system calls.
    unsafe { command.pre_exec(set_limits) };
}

impl Sandbox {
    /// Runs `line`, split at its spaces, with a limit on the address space.
    pub(crate) fn run_limited(&self, mebibytes: usize, line: &str) -> Run {
        let mut command = self.command(&line.split(' ').collect::<Vec<_>>());
        cap(&mut command, mebibytes);
        Run::of(&mut command)
    }
}

impl Run {
    #[track_caller]
    pub(crate) fn assert_exit(&self, status: i32, words: &str) {
        let text = [&*self.stdout, &self.stderr].concat();
        assert!(
            self.status == status && text.contains(words),
            "status {}, not {status} with {words:?}: {text:.2000}",
            self.status
        );
    }
}
