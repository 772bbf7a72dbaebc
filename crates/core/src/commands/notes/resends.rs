//! Describes the configuration that causes resends inside one provider call.

use crate::escape::escape_text;
use crate::node::env::{AWS_ATTEMPTS, Env};
use crate::pi;
use crate::settings::Settings;

/// `files` are the settings in effect, with the project's first.
pub fn describe_resends(files: &[&Settings], version: Option<&str>, env: &impl Env) -> Vec<String> {
    let mut resends: Vec<String> = describe_provider_retries(files, version).into_iter().collect();
    let attempts = env.get(AWS_ATTEMPTS).ok().flatten();
    if attempts.is_some_and(|count| count != "1") {
        let note = "on Bedrock, as many as AWS_MAX_ATTEMPTS allows; unset it for one attempt";
        resends.push(note.to_owned());
    }
    resends
}

fn describe_provider_retries(files: &[&Settings], version: Option<&str>) -> Option<String> {
    // The project's value overrides. Before `deepMergeObjects`, its whole `provider` object did.
    let merged_count = if pi::is_before(version, "0.84.0") { 1 } else { 2 };
    let providers =
        files.iter().filter_map(|file| Some((file, file.get_retry()?.get_member("provider")?)));
    let mut merged = providers.take(merged_count);
    let (file, value) =
        merged.find_map(|(file, provider)| Some((file, provider.get_member("maxRetries")?)))?;
    // JavaScript also reads `2.0` and `"2"` as 2.
    let text = value.as_str().unwrap_or_else(|| String::from_utf8_lossy(value.as_bytes()));
    let count: f64 = text.parse().ok()?;
    let path = escape_text(&file.path);
    (count > 0.0).then(|| format!("{count} by retry.provider.maxRetries in \"{path}\""))
}
