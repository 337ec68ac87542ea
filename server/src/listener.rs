//! Accepts connections, and ends them at a signal.
//!
//! hyper drops a request's future when its caller hangs up, and that cancels its call of the encoder.

use crate::allocator;
use crate::gate::{self, Seat};
use crate::service::Service;
use crate::write_deadline::WriteDeadline;
use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::io;
use std::net::ToSocketAddrs;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

const BACKLOG: u32 = 4096;
/// What a connection holds of a request at a time. It is also the limit on headers.
const BUFFER_BYTES: usize = 32 << 10;
/// How many connections past the limit are being told so at a time. Any more wait in the kernel's backlog.
const REFUSALS_AT_ONCE: usize = 256;
/// How long such a connection has for its request, and how long a closing one may be silent.
const BRIEF_WAIT: Duration = Duration::from_secs(2);
const IDLE_CHECK: Duration = Duration::from_secs(1);

pub(crate) fn bind(host: &str, port: u16) -> Result<TcpSocket, String> {
    let attempt = || {
        let address = (host, port).to_socket_addrs()?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(socket)
    };
    attempt().map_err(|error: io::Error| format!("cannot listen on {host:?}, port {port}: {error}"))
}

struct Signals([Signal; 2]);

impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

pub(crate) async fn serve(socket: TcpSocket, service: Arc<Service>) -> io::Result<()> {
    let mut signals = Signals::new()?;
    let listener = socket.listen(BACKLOG)?;
    let address = TcpListener::local_addr(&listener)?;
    if !address.ip().is_loopback() && service.options.api_key.is_none() {
        log::warn!("other machines can reach this server, and it asks for no key: see --api-key");
    }
    log::info!("running on http://{address}");

    // Each connection has a receiver, until it has written its last response.
    let stop = watch::Sender::new(());
    tokio::select! {
        () = accept(listener, &service, &stop) => {}
        () = give_back_memory_when_idle(&service) => {}
        () = signals.next() => {}
    }

    log::info!("stopping, once the requests that have begun are answered");
    stop.send_replace(());
    tokio::select! {
        () = stop.closed() => log::info!("stopped"),
        () = tokio::time::sleep(service.options.shutdown_timeout) => log::warn!("stopped at --shutdown-timeout, with requests under way"),
        () = signals.next() => log::warn!("stopped at a second signal, with requests under way"),
    }
    Ok(())
}

async fn accept(mut listener: TcpListener, service: &Arc<Service>, stop: &watch::Sender<()>) {
    let admitted = Handler::new(service, Seat::Admitted);
    let refused = Handler::new(service, Seat::PastTheLimit);
    let refusals = Arc::new(Semaphore::new(REFUSALS_AT_ONCE));
    loop {
        // This waits and tries again after an error, such as a lack of file descriptors.
        let (socket, _) = Listener::accept(&mut listener).await;
        let mut seat = service.connections.empty_share();
        if seat.grow(1) {
            tokio::spawn(admitted.clone().serve(socket, stop.subscribe(), seat));
        } else {
            let turn = refusals.clone().acquire_owned().await;
            tokio::spawn(refused.clone().serve(socket, stop.subscribe(), turn));
        }
    }
}

#[derive(Clone)]
struct Handler {
    http: http1::Builder,
    application: Router,
    patience: Duration,
}

impl Handler {
    fn new(service: &Arc<Service>, seat: Seat) -> Self {
        let is_admitted = seat == Seat::Admitted;
        let patience = service.options.client_timeout;
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).max_buf_size(BUFFER_BYTES).keep_alive(is_admitted);
        // This also ends a connection that is idle between requests.
        http.header_read_timeout(if is_admitted { patience } else { BRIEF_WAIT });
        Self { http, application: gate::application(service, seat), patience }
    }

    /// The connection holds `_place` until it ends.
    async fn serve(self, mut socket: TcpStream, stop: watch::Receiver<()>, _place: impl Send) {
        _ = socket.set_nodelay(true);
        let outcome = self.answer_requests(&mut socket, stop).await;
        // Any other error is of a client that has left or stalled.
        if outcome.is_ok() || outcome.is_err_and(|error| error.is_parse()) {
            _ = timeout(self.patience, discard_the_rest(&mut socket)).await;
        }
    }

    async fn answer_requests(&self, socket: &mut TcpStream, mut stop: watch::Receiver<()>) -> hyper::Result<()> {
        let stream = TokioIo::new(WriteDeadline::new(socket, self.patience));
        let mut connection =
            pin!(self.http.serve_connection(stream, TowerToHyperService::new(self.application.clone())));
        tokio::select! {
            outcome = connection.as_mut() => return outcome,
            _ = stop.changed() => connection.as_mut().graceful_shutdown(),
        }
        connection.await
    }
}

/// Closing a socket that has unread bytes resets it, and a client that is still sending would never see its refusal.
async fn discard_the_rest(socket: &mut TcpStream) -> io::Result<()> {
    socket.shutdown().await?;
    let mut discarded = vec![0; BUFFER_BYTES];
    while timeout(BRIEF_WAIT, socket.read(&mut discarded)).await?? > 0 {}
    Ok(())
}

async fn give_back_memory_when_idle(service: &Service) {
    loop {
        tokio::time::sleep(IDLE_CHECK).await;
        if service.memory.used() == 0 {
            allocator::give_back_free_memory();
        }
    }
}
