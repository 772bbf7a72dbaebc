//! A job's last answer and its usage, from its sessions.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::record::Status;
use super::view::Job;
use crate::error::Result;
use crate::fs::stream::read_regular_file;
use crate::pi::session::{Entry, Message, iter_entries};

#[derive(Default, Serialize)]
pub struct JobSummary {
    pub answer: Option<String>,
    pub usage: Usage,
    /// The `provider/id` of each model that gave a response, in the order of their first one.
    pub models: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub total_tokens: u64,
    pub cost: f64,
}

impl Job {
    /// A session that was removed contributes nothing.
    pub fn read_summary(&self) -> Result<JobSummary> {
        let record = &self.record;
        // A session can have other turns before and after the job. These times sort as text.
        let start_time = format!("{:.3}", record.started_at);
        let end_time = (record.status == Status::Done).then(|| format!("{:.3}", record.updated_at));
        let is_in_job = |entry: &Entry| {
            entry.timestamp >= start_time
                && end_time.as_ref().is_none_or(|end| entry.timestamp <= *end)
        };

        let mut summary = JobSummary::default();
        // A fork has copies of its parent's entries, and a command can return to a session.
        let mut counted_entries = BTreeSet::new();
        for file in record.earlier_session_files.iter().chain([&record.current_prompt.session_file])
        {
            let content =
                read_regular_file(&self.store.resolve_stored_path(file))?.unwrap_or_default();
            for entry in iter_entries(&content).filter(is_in_job) {
                if counted_entries.insert((entry.id.clone(), entry.timestamp.clone())) {
                    summary.add_entry(&entry);
                }
            }
        }
        Ok(summary)
    }
}

impl JobSummary {
    /// `getSessionStats`, which also counts summaries and the requests of tools.
    fn add_entry(&mut self, entry: &Entry) {
        self.usage.add_usage(&entry.usage);
        let Some(message) = entry.message.and_then(Message::parse) else { return };
        self.usage.add_usage(&message.usage);
        if message.role != "assistant"
            || matches!(message.stop_reason.as_deref(), Some("error" | "aborted"))
        {
            return;
        }
        let model = format!("{}/{}", message.provider, message.model);
        if !self.models.contains(&model) {
            self.models.push(model);
        }
        if !message.has_tool_calls() {
            self.answer = Some(message.get_texts().join("\n"));
        }
    }
}

impl Usage {
    fn add_usage(&mut self, usage: &Value) {
        let get_count = |key| usage[key].as_u64().unwrap_or(0);
        self.input += get_count("input");
        self.output += get_count("output");
        self.cache_read += get_count("cacheRead");
        self.cache_write += get_count("cacheWrite");
        self.total_tokens = self.input + self.output + self.cache_read + self.cache_write;
        self.cost += usage["cost"]["total"].as_f64().unwrap_or(0.0);
    }
}
