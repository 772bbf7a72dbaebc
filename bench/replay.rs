//! Makes a recorded list of system calls. `floor.ts` compiles this file and loads it with `node:ffi`.

use std::ffi::c_long;

/// The number of a system call, then its arguments.
type Syscall = [c_long; 6];

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

/// Makes the `count` system calls at `calls`, and returns the result of the last one.
///
/// # Safety
///
/// Every pointer in the calls must be valid for its system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn replay_syscalls(calls: *const Syscall, count: u32) -> c_long {
    let mut result = 0;
    for call in unsafe { std::slice::from_raw_parts(calls, count as usize) } {
        result = unsafe { syscall(call[0], call[1], call[2], call[3], call[4], call[5]) };
    }
    result
}
