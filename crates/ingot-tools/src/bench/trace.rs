//! A timeline in the Trace Event Format, which Perfetto opens.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{BenchReport, FirstResult, Measurement};
use crate::profile::Profile;

/// Each stream shows this many of its runs. A quick model has millions.
const SHOWN_RUNS: usize = 2000;

/// The tracks of a result. Those of its streams come after them.
const START: usize = 1;
const COMMANDS: usize = 2;
const STREAMS: usize = 3;

/// Writes each result as a process. Times count from `began`.
pub(super) fn write(report: &BenchReport, began: Instant, file: &mut dyn Write) -> io::Result<()> {
    let mut trace = Trace { file, began, process: 0, separator: "" };
    write!(trace.file, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
    for (result, label) in report.results.iter().zip(report.labels()) {
        trace.process += 1;
        trace.name("process_name", START, &label)?;
        trace.start(&result.first_result_ms)?;
        trace.runs(result)?;
        result.profile.iter().try_for_each(|profile| trace.commands(profile))?;
    }
    writeln!(trace.file, "\n]}}")
}

struct Trace<'a> {
    file: &'a mut dyn Write,
    began: Instant,
    process: usize,
    separator: &'static str,
}

impl Trace<'_> {
    fn start(&mut self, first: &FirstResult) -> io::Result<()> {
        self.name("thread_name", START, "start")?;
        let steps = [("read", first.read), ("prepare", first.prepare), ("first run", first.run)];
        self.sequence(START, first.start, steps.map(|(name, ms)| (name, Duration::from_secs_f64(ms / 1e3))))
    }

    fn runs(&mut self, result: &Measurement) -> io::Result<()> {
        let mut shown = vec![0; result.subject.streams];
        for stream in 0..shown.len() {
            self.name("thread_name", STREAMS + stream, &format!("stream {stream}"))?;
        }
        for run in &result.timed {
            shown[run.stream] += 1;
            if shown[run.stream] <= SHOWN_RUNS {
                let timing = run.timing;
                let steps = [
                    ("to device", timing.to_device),
                    ("run", timing.compute),
                    ("from device", timing.from_device),
                ];
                self.sequence(STREAMS + run.stream, timing.start, steps)?;
            }
        }
        Ok(())
    }

    fn commands(&mut self, profile: &Profile) -> io::Result<()> {
        self.name("thread_name", COMMANDS, "commands of one run")?;
        for command in &profile.timeline {
            let step = &profile.steps[command.step];
            let nodes: Vec<_> = step.nodes.iter().map(|node| &*node.name).collect();
            let name = if nodes.is_empty() { step.kernel.clone() } else { nodes.join(", ") };
            let (time, length) = (self.microseconds(command.start), microseconds(command.time));
            let details = json!({
                "kernel": step.kernel,
                "operators": step.nodes.iter().map(|node| &*node.operator).collect::<Vec<_>>().join(", "),
                "result": command.result.to_string(),
                "multiply_adds": command.multiply_adds,
            });
            let slice = json!({
                "ph": "X", "name": name, "cat": step.kernel, "ts": time, "dur": length, "args": details,
            });
            self.event(COMMANDS, slice)?;
            self.event(
                COMMANDS,
                json!({"ph": "C", "name": "arena", "ts": time, "args": {"live bytes": command.live_bytes}}),
            )?;
        }
        Ok(())
    }

    /// Slices that follow each other. Those that take no time are left out.
    fn sequence(&mut self, track: usize, mut start: Instant, steps: [(&str, Duration); 3]) -> io::Result<()> {
        for (name, time) in steps.into_iter().filter(|(_, time)| !time.is_zero()) {
            self.event(
                track,
                json!({"ph": "X", "name": name, "ts": self.microseconds(start), "dur": microseconds(time)}),
            )?;
            start += time;
        }
        Ok(())
    }

    fn name(&mut self, what: &str, track: usize, name: &str) -> io::Result<()> {
        self.event(track, json!({"ph": "M", "name": what, "args": {"name": name}}))
    }

    fn event(&mut self, track: usize, mut event: Value) -> io::Result<()> {
        (event["pid"], event["tid"]) = (self.process.into(), track.into());
        write!(self.file, "{}\n{event}", self.separator)?;
        self.separator = ",";
        Ok(())
    }

    fn microseconds(&self, moment: Instant) -> f64 {
        microseconds(moment - self.began)
    }
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}
