//! Keeps Rust's runtime from changing the process state that Pi inherits.
//!
//! Before `main`, the runtime ignores SIGPIPE and opens `/dev/null` on each closed standard
//! descriptor. `Command` later resets SIGPIPE to its default, even if the caller ignored it.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// The C library calls the functions in `.init_array` before Rust's runtime starts.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = capture_initial_state;

extern "C" fn capture_initial_state() {
    // SAFETY: the process has one thread, and the runtime sets the same disposition next.
    let disposition = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    WAS_SIGPIPE_IGNORED.store(disposition == libc::SIG_IGN, Ordering::Relaxed);

    // A placeholder keeps other files off a closed descriptor, and `O_CLOEXEC` closes it for Pi.
    for fd in 0..=libc::STDERR_FILENO {
        // SAFETY: `F_GETFD` only reads a flag, and the path is a C string. `open` returns the
        // lowest closed descriptor, which is `fd`.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == -1 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            }
        }
    }
}

/// Makes `command` start with the SIGPIPE disposition that this process started with.
pub fn restore_sigpipe(command: &mut Command) {
    if WAS_SIGPIPE_IGNORED.load(Ordering::Relaxed) {
        // SAFETY: `signal` is async-signal-safe.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                Ok(())
            });
        }
    }
}
