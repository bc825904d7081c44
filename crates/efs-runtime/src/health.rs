//! `/healthz` and `/readyz`.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

/// A process is live while it answers, and ready once it says so.
#[derive(Clone, Default)]
pub struct Health {
    is_ready: Arc<AtomicBool>,
}

impl Health {
    pub fn set_ready(&self) {
        self.is_ready.store(true, Ordering::Relaxed);
    }

    pub(crate) async fn serve(&self, port: u16) -> io::Result<()> {
        let is_ready = self.is_ready.clone();
        let readiness = async move || {
            if is_ready.load(Ordering::Relaxed) {
                (StatusCode::OK, "ok\n")
            } else {
                (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
            }
        };
        let routes =
            Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness));
        // Both families where the host has IPv6, else IPv4.
        let addresses: [SocketAddr; 2] =
            [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
        let listener = TcpListener::bind(&addresses[..]).await?;
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}
