//! The bindings for the running Pi and its release.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use napi::Result;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use pi_retry_control_core::commands::verify::{ReleaseTest, TEST_TIMEOUT};
use pi_retry_control_core::pi::program::{self, PiPackage};
use pi_retry_control_core::release::target::TestTarget;
use pi_retry_control_core::{error, release};

use crate::args::{JsEnv, convert_value};
use crate::boundary::{ErrorCode, run_binding};

#[napi(object, object_from_js = false)]
pub struct PiCommand {
    pub command: Vec<String>,
    /// The variables that `command` needs in order to start.
    pub env: HashMap<String, String>,
}

/// An installed Pi package.
#[napi]
pub struct PiInstallation {
    #[napi(readonly)]
    pub version: String,
    #[napi(readonly)]
    pub dir: String,
    /// The argument of `find`.
    #[napi(readonly)]
    pub file: String,
}

#[napi]
impl PiInstallation {
    /// Returns the package that contains `file`, or null if that is not Pi's.
    #[napi(catch_unwind)]
    pub fn find(file: String) -> Option<PiInstallation> {
        let PiPackage { version, dir } = program::find_pi_package(Path::new(&file))?;
        Some(Self { version, dir, file })
    }

    /// Returns the command that starts this Pi on the runtime that `processJson` describes.
    #[napi(catch_unwind)]
    pub fn get_command(&self, process_json: String) -> Result<PiCommand, ErrorCode> {
        run_binding("getCommand", || {
            let TestTarget { command, env, .. } = self.create_target(&process_json)?;
            let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
            Ok(PiCommand { command, env })
        })
    }

    /// Blocks until the release test has passed, and throws otherwise. Returns an error message if
    /// the pass could not be recorded in the state directory of `env`.
    #[napi(catch_unwind)]
    pub fn run_test(
        &self,
        process_json: String,
        #[napi(ts_arg_type = "Env")] env: Unknown,
        addon_path: String,
        timeout_ms: Option<u32>,
    ) -> Result<Option<String>, ErrorCode> {
        run_binding("runTest", || {
            let target = self.create_target(&process_json)?;
            let timeout = timeout_ms.map_or(TEST_TIMEOUT, |ms| Duration::from_millis(ms.into()));
            let test = ReleaseTest { target: &target, addon_path: &addon_path, timeout };
            Ok(test.run_once(&JsEnv::new(env)?)?.map(|error| error.format_message()))
        })
    }

    fn create_target(&self, process_json: &str) -> error::Result<TestTarget> {
        let package = PiPackage { version: self.version.clone(), dir: self.dir.clone() };
        TestTarget::new(&package, process_json)
    }
}

/// Throws unless `nodeVersion` is supported and `piVersions` accepts `version`. Returns true if the
/// release test must pass first.
#[napi(catch_unwind)]
pub fn check_pi_version(
    version: Option<String>,
    node_version: Option<String>,
    #[napi(ts_arg_type = "readonly string[] | 'verified'")] pi_versions: Unknown,
    #[napi(ts_arg_type = "Env")] env: Unknown,
) -> Result<bool, ErrorCode> {
    run_binding("checkPiVersion", || {
        release::check_node_version(node_version.as_deref())?;
        if convert_value::<String>(pi_versions, "piVersions", "a string")
            .is_ok_and(|text| text == "verified")
        {
            return release::needs_test(version.as_deref(), &JsEnv::new(env)?);
        }
        let accepted: Vec<String> =
            convert_value(pi_versions, "piVersions", "an array of strings")?;
        release::check_version(version.as_deref(), &accepted).map(|()| false)
    })
}
