//! `rankwise view`.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use rankwise_ui::{Error, Listen, Server};

use crate::terminal::remark;
use crate::traces::{self, AnalysisArgs, ExtraArgs};

/// One above TensorBoard's, so that both can run.
const USUAL_PORT: u16 = 6007;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Traces, Flight Recorder dumps, memory snapshots, folders of them, or results of `rankwise bench --json`, nccl-tests or PARAM
    #[arg(value_name = "PATH", required_unless_present = "logdir")]
    paths: Vec<PathBuf>,

    /// A TensorBoard log directory; the same as giving it as a PATH
    #[arg(long, value_name = "DIR")]
    logdir: Vec<PathBuf>,

    #[command(flatten)]
    analysis: AnalysisArgs,

    #[command(flatten)]
    extras: ExtraArgs,

    /// The port to listen on, or 0 for any free one [default: 6007, if it is free]
    #[arg(long, help_heading = "Server")]
    port: Option<u16>,

    /// The address to listen on. On any but loopback, requests need a token
    #[arg(long, value_name = "ADDRESS", default_value = "localhost", value_parser = address, help_heading = "Server")]
    host: IpAddr,

    /// Also answer to this host name, such as a proxy's or this machine's (may be repeated)
    #[arg(long, value_name = "NAME", help_heading = "Server")]
    allow_host: Vec<String>,

    /// The token that requests need [default: none on loopback, otherwise a random one]
    #[arg(long, env = "RANKWISE_TOKEN", hide_env_values = true, value_parser = NonEmptyStringValueParser::new(), help_heading = "Server")]
    token: Option<String>,

    /// Serve under this path, for a proxy that passes its prefix on
    #[arg(long, value_name = "PATH", help_heading = "Server")]
    path_prefix: Option<String>,
}

fn address(text: &str) -> Result<IpAddr, &'static str> {
    match text {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => text.parse().or(Err("expected localhost or an IP address, such as 0.0.0.0 for all")),
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mut options = args.analysis.options();
    args.extras.add_to(&mut options)?;
    let server = match bind(args, args.port.unwrap_or(USUAL_PORT)) {
        Err(Error::Listen { cause, .. })
            if args.port.is_none() && cause.kind() == io::ErrorKind::AddrInUse =>
        {
            bind(args, 0)
        }
        bound => bound,
    }?;
    let mut library = traces::open(&[&args.paths[..], &args.logdir].concat(), &options)?;
    args.extras.baseline.iter().for_each(|path| library.name_baseline(path));
    writeln!(io::stdout(), "{}", server.url())?;
    remark("note", "open that address in a browser; Ctrl-C stops the server");
    Ok(server.serve(library)?)
}

fn bind(args: &Args, port: u16) -> Result<Server, Error> {
    let mut listen = Listen::default();
    listen.address = SocketAddr::new(args.host, port);
    listen.allowed_hosts.clone_from(&args.allow_host);
    listen.token.clone_from(&args.token);
    listen.path_prefix = args.path_prefix.clone().unwrap_or_default();
    Server::bind(listen)
}
