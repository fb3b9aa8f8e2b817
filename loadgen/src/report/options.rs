//! The flags that say how and where a report is written.

use std::path::PathBuf;

use clap::Args;

#[derive(Args, Default)]
#[command(next_help_heading = "Output")]
pub struct Style {
    /// One line for each test
    #[arg(short, long)]
    pub quiet: bool,

    /// CSV: redis-benchmark's columns, then more
    #[arg(long)]
    pub csv: bool,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Output")]
pub struct Files {
    /// Write the results as JSON; - puts them on standard output, alone
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,

    /// Write an SVG plot of latency by percentile
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,

    /// Write an SVG plot of latency against offered load, given several rates
    #[arg(long, value_name = "FILE")]
    pub plot_load: Option<PathBuf>,

    /// Write the tables and plots as one HTML page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    /// Write the verdict and the tables as Markdown
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,

    #[arg(skip)]
    pub junit: Option<PathBuf>,
}
