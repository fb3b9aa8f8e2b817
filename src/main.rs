use minium::engine::server_state::REDIS_VERSION;
use minium::{migration, server};
use minium_base::config::{Config, Invocation, USAGE};
use minium_base::title::Title;
use minium_base::{log, stopwatch};
use std::process::ExitCode;

fn main() -> ExitCode {
    stopwatch::choose_source();
    let mut arguments = std::env::args_os();
    let is_sentinel =
        arguments.next().is_some_and(|it| it.as_encoded_bytes().ends_with(b"-sentinel"));
    let implied = is_sentinel.then(|| "--sentinel".into());
    let outcome = match Invocation::parse(implied.into_iter().chain(arguments)) {
        Ok(Invocation::Help) => return print(USAGE.trim_end()),
        Ok(Invocation::Version) => {
            return print(&format!("minium {} (Redis {REDIS_VERSION})", server::VERSION));
        }
        Ok(Invocation::Check(config)) => check(&config),
        Ok(Invocation::CheckMigration(config, source, copy)) => {
            return check_migration(&config, &source, copy.as_deref());
        }
        Ok(Invocation::Serve(config, public_arguments)) => {
            // SAFETY: no thread has started, and the arguments have been read.
            serve(*config, unsafe { Title::take_over(&public_arguments) })
        }
        Err(error) => Err(error.to_string()),
    };
    outcome.map_or_else(
        |cause| {
            eprintln!("minium: {cause}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn print(text: &str) -> ExitCode {
    println!("{text}");
    ExitCode::SUCCESS
}

fn check(config: &Config) -> Result<(), String> {
    server::check(config)?.iter().for_each(|warning| eprintln!("minium: warning: {warning}"));
    println!("The configuration is valid");
    Ok(())
}

/// Status 1 says that there are problems, and 2 that the check could not be finished.
fn check_migration(config: &Config, source: &str, copy: Option<&str>) -> ExitCode {
    match migration::check(config, source, copy, &mut std::io::stdout()) {
        Ok(problems) => u8::from(problems > 0).into(),
        Err(error) => {
            eprintln!("minium: {error}");
            2.into()
        }
    }
}

fn serve(config: Config, title: Title) -> Result<(), String> {
    // A core that died alone would leave its shard, and in time every client, waiting for ever.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        minium_storage::contain_panic(panic);
        report(panic);
        log::warning(format_args!("Stopping on a bug: {panic}"));
        std::process::abort();
    }));
    let has_logfile = !config.logfile.is_empty();
    server::run(config, title).inspect_err(|cause| {
        if has_logfile {
            log::warning(format_args!("{cause}"));
        }
    })
}
