//! The binding for `js/recovery/prompt-file.ts`.

use napi::Result;
use napi_derive::napi;
use pi_retry_control_core::commands::prompt_file;

use crate::boundary::{ErrorCode, run_binding};

/// Replaces `fileName` in `sessionDir` with a file of mode 0600. Without `content`, removes it.
#[napi(catch_unwind)]
pub fn store_prompt_file(
    session_dir: String,
    file_name: String,
    content: Option<String>,
) -> Result<(), ErrorCode> {
    run_binding("storePromptFile", || {
        prompt_file::store_prompt_file(&session_dir, &file_name, content.as_deref())
    })
}
