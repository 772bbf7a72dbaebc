//! A loopback HTTP server that responds to every request with status 503.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::error::MAX_FILE_SIZE;

const RESPONSE: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\n\
    Connection: close\r\nContent-Length: 19\r\n\r\nService Unavailable";

const POLL_INTERVAL: Duration = Duration::from_millis(2);
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub struct FailingProvider {
    listener: TcpListener,
    pub base_url: String,
}

impl FailingProvider {
    pub fn bind() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        Ok(Self { base_url: format!("http://{}/v1", listener.local_addr()?), listener })
    }

    /// Serves requests until `run_client` returns. Calls `on_request` with each request's body
    /// before the response is sent.
    pub fn serve_during<T>(
        &self,
        run_client: impl FnOnce() -> T,
        on_request: impl Fn(&str) + Sync,
    ) -> T {
        let is_finished = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                loop {
                    // This is read first, so that the backlog is drained after the client exits.
                    let was_finished = is_finished.load(Ordering::Acquire);
                    while let Ok((stream, _)) = self.listener.accept() {
                        scope.spawn(|| serve_request(stream, &on_request));
                    }
                    if was_finished {
                        break;
                    }
                    thread::sleep(POLL_INTERVAL);
                }
            });
            let result = run_client();
            is_finished.store(true, Ordering::Release);
            result
        })
    }
}

fn serve_request(mut stream: TcpStream, on_request: &impl Fn(&str)) -> io::Result<()> {
    stream.set_read_timeout(Some(READ_TIMEOUT))?;
    let mut reader = BufReader::new((&stream).take(MAX_FILE_SIZE as u64));
    if reader.fill_buf()?.is_empty() {
        return Ok(());
    }
    // A truncated request still counts as sent.
    on_request(&read_body(reader).unwrap_or_default());
    stream.write_all(RESPONSE)
}

fn read_body(mut reader: impl BufRead) -> io::Result<String> {
    let mut content_length = 0;
    for line in reader.by_ref().lines() {
        let line = line?.to_ascii_lowercase();
        if line.is_empty() {
            break;
        }
        if let Some(value) = line.strip_prefix("content-length:") {
            content_length = value.trim().parse().unwrap_or(0);
        }
    }
    io::read_to_string(reader.take(content_length))
}
