//! The worker's one HTTP port.

use anyhow::{Context, Result};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use tokio::runtime::Runtime;

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8484));

pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot listen on {address}; choose another with `--listen`"))
}

/// Serves until the result is dropped.
pub fn serve(listener: TcpListener, routes: axum::Router) -> Result<Runtime> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("http").enable_all().build()?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    runtime.spawn(axum::serve(listener, routes).into_future());
    Ok(runtime)
}
