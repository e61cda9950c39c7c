//! `gantry bench grpc`.

use std::path::PathBuf;

use bytesize::ByteSize;
use comfy_table::{Table, presets};
use gantry_bench::{Contender, GrpcContest, GrpcRun, Host, Shape, Spread};
use serde_json::json;

use super::with_progress;

const GANTRY: &str = "Gantry";
const ROCKETMQ: &str = "RocketMQ with its proxy";

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The script that runs RocketMQ, whose proxy listens on every address; see benches/compare-grpc.
    /// Without it, Gantry is measured alone
    #[arg(long, value_name = "FILE")]
    rocketmq: Option<PathBuf>,
    /// How long RocketMQ is loaded before it is measured
    #[arg(long, value_name = "DURATION", default_value = "80s")]
    rocketmq_warm_up: humantime::Duration,
    /// Connections x calls in flight on each. Several are separated by commas
    #[arg(long, value_delimiter = ',', default_value = "4x64,64x1")]
    shape: Vec<Shape>,
    /// The size of each message's body
    #[arg(long, default_value = "1KiB")]
    size: ByteSize,
    /// How long each run sends. It then receives and acknowledges all of that
    #[arg(long, default_value = "3s")]
    duration: humantime::Duration,
    /// How often each run is repeated
    #[arg(long, value_name = "N", default_value_t = 3)]
    rounds: u32,
    /// Where the brokers keep their data meanwhile, which chooses the disk that is measured
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Print every figure as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> anyhow::Result<String> {
    let gantry = Contender::Gantry { program: std::env::current_exe()?, runtime: None, disk: None };
    let warm_up = *args.rocketmq_warm_up;
    let rocketmq =
        args.rocketmq.map(|program| (ROCKETMQ.into(), Contender::RocketMq { program, warm_up }));
    let contest = GrpcContest {
        contenders: rocketmq.into_iter().chain([(GANTRY.into(), gantry)]).collect(),
        shapes: args.shape,
        body_bytes: args.size.as_u64() as usize,
        duration: *args.duration,
        rounds: args.rounds,
        dir: args.dir,
    };
    let runs = with_progress(|observer| contest.run(observer))?;
    if args.json {
        return Ok(serde_json::to_string_pretty(&json!({ "host": Host::this(), "runs": runs }))?);
    }
    let figures: [fn(&GrpcRun) -> f64; 4] = [
        |run| run.send.cpu_micros_per_message,
        |run| run.receive.cpu_micros_per_message,
        |run| run.send.messages_per_second,
        |run| run.receive.messages_per_second,
    ];
    let mut table = Table::new();
    let titles = ["shape", "broker", "send µs CPU", "receive and ack µs CPU", "sent/s", "acked/s"];
    table.load_style(presets::NOTHING).set_header(titles);
    for shape in &contest.shapes {
        for (name, _) in &contest.contenders {
            let own = || runs.iter().filter(|run| run.shape == *shape && run.broker == *name);
            let cells = figures.iter().zip([1, 1, 0, 0]).map(|(figure, digits)| {
                let Spread { min, median, max } = Spread::of(own().map(figure).collect());
                format!("{median:.digits$} ({min:.digits$} to {max:.digits$})")
            });
            table.add_row([shape.to_string(), name.clone()].into_iter().chain(cells));
        }
    }
    Ok(format!("{table}\nEach is the median of the rounds, with the lowest and the highest."))
}
