//! The packages that Pi installs in its agent dir.

use super::program;
use crate::node::{self, path::AbsolutePath};

/// Mirrors `getPackageIdentity`: a source without its version or ref.
#[derive(PartialEq, Eq, Hash)]
pub enum Package<'a> {
    Npm(&'a str),
    Git { host: &'a str, path: &'a str },
}

impl<'a> Package<'a> {
    /// Mirrors `parseSource`. The flag is true if `source` specifies an npm version. Returns `None`
    /// for a local path and for an ambiguous git source.
    pub fn parse(source: &'a str) -> Option<(Self, bool)> {
        let Some(spec) = source.strip_prefix("npm:").map(node::trim_whitespace) else {
            return Some((Self::parse_git_source(node::trim_whitespace(source))?, false));
        };
        // An @ at index 0 starts a scope.
        match memchr::memchr(b'@', spec.as_bytes().get(1..)?) {
            Some(last_of_name) => Some((Self::Npm(&spec[..=last_of_name]), true)),
            None => Some((Self::Npm(spec), false)),
        }
    }

    /// Returns the directory in which Pi installs the package.
    pub fn get_install_dir(&self, agent_dir: &AbsolutePath) -> AbsolutePath {
        agent_dir.join(&match self {
            Self::Npm(name) => format!("npm/node_modules/{name}"),
            Self::Git { host, path } => format!("git/{host}/{path}"),
        })
    }

    /// Returns the installed version, for an npm package.
    pub fn read_installed_version(&self, agent_dir: &AbsolutePath) -> Option<String> {
        let Self::Npm(name) = self else { return None };
        program::read_package_version(&self.get_install_dir(agent_dir), name)
    }

    /// Mirrors `parseGitUrl` for the forms that can only mean `host/owner/repo`:
    /// `[git:]scheme://[user@]host[:port]/owner/repo`, `git:[git@]host:owner/repo` and the
    /// shorthands, each with an optional `@ref`. The meaning of other forms, such as `www.`,
    /// `/tree/dev`, `#ref` or a ref with a slash, depends on the host.
    fn parse_git_source(source: &'a str) -> Option<Self> {
        let (host, rest) = match source.split_once("://") {
            Some((scheme, url)) if GIT_SCHEMES.contains(&scheme.trim_start_matches("git:")) => {
                let (authority, rest) = url.split_once('/')?;
                let host_and_port = authority.rsplit('@').next()?;
                (host_and_port.split(':').next()?, rest)
            }
            _ => split_shorthand(source.strip_prefix("git:")?)?,
        };
        let (path, git_ref) = rest.split_once('@').unwrap_or((rest, "HEAD"));
        let path = path.strip_suffix(".git").unwrap_or(path);
        let (owner, repo) = path.split_once('/')?;
        let is_host = (host.contains('.') || host == "localhost")
            && !host.starts_with("www.")
            && !host.contains(char::is_uppercase);
        let is_plain = is_host && [host, owner, repo, git_ref].into_iter().all(is_literal_segment);
        is_plain.then_some(Self::Git { host, path })
    }

    /// Returns the basename of the package's directory.
    pub fn get_basename(&self) -> &'a str {
        let (Self::Npm(path) | Self::Git { path, .. }) = self;
        path.rsplit('/').next().unwrap_or(path)
    }
}

const GIT_SCHEMES: [&str; 3] = ["https", "http", "ssh"];

/// Returns the host and the rest of `text`.
fn split_shorthand(text: &str) -> Option<(&str, &str)> {
    if let Some(scp) = text.strip_prefix("git@") {
        return scp.split_once(':');
    }
    match text.split_once(':') {
        Some(("github", rest)) => Some(("github.com", rest)),
        Some(("gitlab", rest)) => Some(("gitlab.com", rest)),
        Some(("bitbucket", rest)) => Some(("bitbucket.org", rest)),
        Some(_) => None,
        None if text.matches('/').count() == 1 => Some(("github.com", text)),
        None => text.split_once('/'),
    }
}

/// Returns true if no URL parser would split, decode or resolve `text`.
fn is_literal_segment(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    !matches!(text, "" | "." | "..") && text.bytes().all(is_plain)
}
