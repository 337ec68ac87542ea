//! A socket that fails when its client takes too long over a response, which holds memory until it is written.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Sleep;

pub(crate) struct WriteDeadline<'a> {
    socket: Pin<&'a mut TcpStream>,
    patience: Duration,
    /// It runs from the first write that has to wait until the flush that ends the response.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl<'a> WriteDeadline<'a> {
    pub(crate) fn new(socket: &'a mut TcpStream, patience: Duration) -> Self {
        Self { socket: Pin::new(socket), patience, deadline: None }
    }
}

impl AsyncRead for WriteDeadline<'_> {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_read(task, buffer)
    }
}

impl AsyncWrite for WriteDeadline<'_> {
    fn poll_write(self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, task: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        let written = self.socket.as_mut().poll_write_vectored(task, parts);
        if written.is_ready() {
            return written;
        }
        let patience = self.patience;
        let deadline = self.deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(patience)));
        ready!(deadline.as_mut().poll(task));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        self.deadline = None;
        self.socket.as_mut().poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_shutdown(task)
    }
}
