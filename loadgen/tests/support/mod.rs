//! Runs the generator as a user would.

use std::process::{Command, Stdio};

use serde_json::Value;

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Takes the arguments as a shell would split them.
pub fn loadgen(arguments: &str) -> Outcome {
    let output = Command::new(env!("CARGO_BIN_EXE_minium-loadgen"))
        .args(shlex::split(arguments).expect("closed quotes"))
        .stdin(Stdio::null())
        .output()
        .expect("the generator starts");
    Outcome {
        status: output.status.code().expect("the generator exits by itself"),
        stdout: String::from_utf8(output.stdout).expect("text"),
        stderr: String::from_utf8(output.stderr).expect("text"),
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in:\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that it could not measure, and said why on one line.
    #[track_caller]
    pub fn refuses(self, cause: &str) -> Self {
        assert!(self.stderr.contains(cause), "no {cause:?} in {self:#?}");
        assert_eq!(self.stderr.lines().count(), 1, "{}", self.stderr);
        self.exits(2)
    }

    /// The rows that `--json -` printed.
    #[track_caller]
    pub fn results(&self) -> Vec<Value> {
        let report: Value = serde_json::from_str(&self.stdout).expect(&self.stderr);
        report["results"].as_array().expect("a list of results").clone()
    }
}

/// The number at a path such as `latency_us/p99`.
#[track_caller]
pub fn figure(row: &Value, path: &str) -> f64 {
    let number = row.pointer(&format!("/{path}")).and_then(Value::as_f64);
    number.unwrap_or_else(|| panic!("no {path} in {row}"))
}
