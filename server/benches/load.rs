//! A load generator for benches/python/encoder_server.py: `load PORT CONNECTIONS SECONDS BODIES RESPONSES`.
//!
//! Each connection posts lines of the file BODIES to `/v1/embeddings` on loopback, one at a time. Any status but 200 ends
//! the run. It prints its figures as JSON, and writes each connection's first and last responses to RESPONSES, each after
//! the number of its body. It uses the standard library alone, so that `rustc -O` builds it.

use std::error::Error;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Default)]
struct Record {
    latencies: Vec<Duration>,
    /// The first and the last, each with the number of its body.
    responses: Vec<(usize, Vec<u8>)>,
}

fn read_response(connection: &mut BufReader<TcpStream>, body: &mut Vec<u8>) -> Result<()> {
    let mut line = String::new();
    connection.read_line(&mut line)?;
    if !line.starts_with("HTTP/1.1 200") {
        return Err(format!("the server answered {line:?}").into());
    }
    let mut length = 0;
    while line.len() > "\r\n".len() {
        line.clear();
        connection.read_line(&mut line)?;
        if let Some(value) = line.strip_prefix("content-length:") {
            length = value.trim().parse()?;
        }
    }
    body.resize(length, 0);
    Ok(connection.read_exact(body)?)
}

/// Counts the requests that are answered between `start` and `end`.
fn call(port: u16, requests: &[String], first: usize, start: Instant, end: Instant) -> Result<Record> {
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true)?;
    let mut connection = BufReader::new(socket);
    let mut record = Record::default();
    let mut response = Vec::new();
    for index in (0..requests.len()).cycle().skip(first) {
        let sent = Instant::now();
        connection.get_mut().write_all(requests[index].as_bytes())?;
        read_response(&mut connection, &mut response)?;
        let answered = Instant::now();
        if record.responses.is_empty() || answered >= end {
            record.responses.push((index, response.clone()));
        }
        if answered >= end {
            break;
        }
        if answered >= start {
            record.latencies.push(answered - sent);
        }
    }
    Ok(record)
}

fn request(body: &str) -> String {
    let headers = "Host: localhost\r\nContent-Type: application/json";
    format!("POST /v1/embeddings HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [port, connections, seconds, bodies, responses] = &arguments[..] else {
        return Err("usage: load PORT CONNECTIONS SECONDS BODIES RESPONSES".into());
    };
    let (port, connections, seconds): (u16, usize, f64) = (port.parse()?, connections.parse()?, seconds.parse()?);
    let requests: &[String] = &std::fs::read_to_string(bodies)?.lines().map(request).collect::<Vec<_>>();

    // It warms up for half as long as it counts.
    let start = Instant::now() + Duration::from_secs_f64(seconds / 2.0);
    let end = start + Duration::from_secs_f64(seconds);
    let records = std::thread::scope(|scope| {
        let firsts = (0..connections).map(|caller| caller * requests.len() / connections);
        let callers: Vec<_> =
            firsts.map(|first| scope.spawn(move || call(port, requests, first, start, end))).collect();
        callers.into_iter().map(|caller| caller.join().expect("a caller does not panic")).collect::<Result<Vec<_>>>()
    })?;

    let mut file = std::fs::File::create(responses)?;
    for (index, response) in records.iter().flat_map(|record| &record.responses) {
        writeln!(file, "{index} {}", str::from_utf8(response)?)?;
    }
    let mut latencies: Vec<_> = records.iter().flat_map(|record| &record.latencies).collect();
    latencies.sort();
    let percentile = |percent: usize| latencies.get(latencies.len() * percent / 100).map_or(0, |time| time.as_micros());
    println!("[{}, {}, {}]", latencies.len() as f64 / seconds, percentile(50), percentile(99));
    Ok(())
}
