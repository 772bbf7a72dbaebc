//! Fuzzes the JSON parser, its edits and the pattern rewriter. `npm run fuzz` runs it for 600 s.

#![no_main]

use pi_retry_control_core::error::Result;
use pi_retry_control_core::node::path::AbsolutePath;
use pi_retry_control_core::pi::List;
use pi_retry_control_core::settings::Settings;
use pi_retry_control_core::settings::patterns::Relocation;
use pi_retry_control_core::settings::rewrite::Rewriter;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data);
    let is_object = serde_json::from_slice::<IgnoredAny>(text).is_ok()
        && text.trim_ascii_start().starts_with(b"{");
    let parsed = parse_settings(data);
    assert_eq!(parsed.is_ok(), is_object);
    assert_known_array_has_no_effect(data, &parsed);
    let Ok(settings) = parsed else { return };

    let seat_text = settings.render_with_retry_off(Vec::new()).expect("the input is small");
    assert_turns_retry_off(&seat_text);
    assert_one_small_edit(text, &seat_text);
    if let Some(mut expected) = parse_reference(text) {
        assert_same_entries(&settings, &expected);
        assert_removes_packages(&settings, expected.clone(), data.len());
        if !expected["retry"].is_object() {
            expected["retry"] = json!({});
        }
        expected["retry"]["enabled"] = json!(false);
        assert_eq!(parse_reference(&seat_text), Some(expected));
    }

    if let Ok(rewritten) = rewrite_entries(&settings) {
        assert_turns_retry_off(&rewritten);
        if let Some(expected) = parse_reference(&seat_text) {
            assert_eq!(parse_reference(&rewritten).map(remove_lists), Some(remove_lists(expected)));
        }
    }
});

fn parse_path(path: &str) -> AbsolutePath {
    AbsolutePath::new(path).expect("an absolute path")
}

fn parse_settings(text: &[u8]) -> Result<Settings> {
    Settings::parse(parse_path("/file"), text.to_vec())
}

/// Parses `text` with serde_json. Returns `None` where that is stricter than `JSON.parse`.
fn parse_reference(text: &[u8]) -> Option<Value> {
    serde_json::from_slice(text).ok()
}

fn rewrite_entries(settings: &Settings) -> Result<Vec<u8>> {
    let home = parse_path("/h");
    let operator = home.join(".pi/agent");
    let seat = home.join("state/seat");
    let is_linkable = |name: &str| !matches!(name, "" | "hooks");
    let relocation = Relocation::new(&operator, &seat, Some(&home), is_linkable);
    let mut rewriter = Rewriter::new(settings, &relocation);
    for entry in List::ALL.into_iter().flat_map(|list| settings.iter_entries(list)) {
        rewriter.visit_entry(&entry, &entry.resolve_location(settings)?)?;
    }
    settings.render_with_retry_off(rewriter.finish_rewrite()?.edits)
}

fn remove_lists(mut settings: Value) -> Value {
    for list in List::ALL {
        settings[list.get_key()].take();
    }
    settings
}

fn assert_turns_retry_off(text: &[u8]) {
    assert!(parse_settings(text).expect("an edit keeps the file valid").turns_retry_off());
}

fn assert_known_array_has_no_effect(data: &[u8], expected: &Result<Settings>) {
    let other = parse_settings(br#"{"packages":[""]}"#).expect("it is valid");
    let known_array = other.get_list(List::Packages);
    let actual = Settings::parse_with_known_array(parse_path("/file"), data.to_vec(), known_array);
    let get_spans = |settings: &Settings| {
        List::ALL.map(|list| settings.get_list(list).map(|value| value.get_span()))
    };
    assert_eq!(actual.as_ref().ok().map(get_spans), expected.as_ref().ok().map(get_spans));
}

fn assert_same_entries(settings: &Settings, expected: &Value) {
    let items = expected["packages"].as_array().into_iter().flatten();
    let sources = items.filter_map(|item| item.get("source").unwrap_or(item).as_str());
    assert!(settings.iter_entries(List::Packages).map(|entry| entry.text).eq(sources));
}

/// Removes each package whose index modulo 4 is a set bit of `bit_mask`.
fn assert_removes_packages(settings: &Settings, mut expected: Value, bit_mask: usize) {
    let Some(items) = expected["packages"].as_array_mut() else { return };
    let is_selected = |index: &usize| bit_mask >> (index % 4) & 1 == 1;
    let indices: Vec<_> = (0..items.len()).filter(is_selected).collect();
    for &index in indices.iter().rev() {
        items.remove(index);
    }
    let edits = settings.get_list(List::Packages).expect("there is a list").remove_items(&indices);
    assert_eq!(parse_reference(&settings.document.apply_edits(edits)), Some(expected));
}

/// `before` and `after` differ in one range, which is no longer than the `retry` member.
fn assert_one_small_edit(before: &[u8], after: &[u8]) {
    let prefix_length = before.iter().zip(after).take_while(|(a, b)| a == b).count();
    let reversed = before[prefix_length..].iter().rev().zip(after[prefix_length..].iter().rev());
    let suffix_length = reversed.take_while(|(a, b)| a == b).count();
    let inserted = &after[prefix_length..after.len() - suffix_length];
    let inserted_count = inserted.iter().filter(|byte| !byte.is_ascii_whitespace()).count();
    assert!(inserted_count <= r#","retry":{"enabled":false}"#.len());
}
