//! Yes-or-no facts about a command that only the server acts on. COMMAND does not show them.

#[derive(Clone, Copy)]
pub enum Property {
    /// It runs at once, even after MULTI.
    NotQueued,
    BeginsTransaction,
    /// It is admitted as the queued commands would be, and a refusal discards them.
    RunsTransaction,

    /// Replicas may hear of it, though it lacks the `write` flag.
    MayReplicate,
    /// It is run when a file or a primary's stream has it, though it lacks the `write` flag.
    Replayed,
    SelectsDatabase,
    /// Only a user who may use every database may run it.
    UsesEveryDatabase,
    /// In a primary's stream, it asks the replica how far it has come.
    AsksForAck,

    /// It fails while the disk does, though it writes nothing, so that health checks notice.
    ChecksDisk,
    /// It reports on keys or functions, though it lacks the `readonly` flag.
    ShowsData,
    /// A RESP2 connection may send it while subscribed.
    AllowedWhileSubscribed,
    /// It is answered even after CLIENT REPLY OFF or SKIP.
    AlwaysReplies,
    /// It is answered only if it leaves replies on.
    SetsReplyMode,

    /// It runs on its connection's core, and running it a second time does no harm.
    Repeatable,
    ChangesUser,
    ChoosesProtocol,
    /// It does not use up an earlier ASKING.
    KeepsAsking,
    /// For a container: its subcommands do not use up an earlier CLIENT CACHING.
    KeepsCachingChoice,

    /// In a cluster it runs wherever its slot is moving, whichever of its keys are there.
    MigratesKeys,
    /// It may write to another database than the one that is selected.
    CrossesDatabases,
    /// In the stream of a slot migration, it is a message from the other node.
    SteersMigration,
    /// Its wait ends only when the server stops, or calls the stop off.
    WaitsForShutdown,
    /// Where it cannot wait, it replies with a null string, and not a null array.
    NullWhenNested,
    /// A script gets the first reply again, until the script is slow.
    FrozenInScript,

    /// Which shards it needs depends on the function libraries.
    CallsFunction,
    ChangesFunctions,
    /// Its connection's later requests are parsed only once it has run.
    ChangesCommands,
    /// It makes its connection receive pushes, so a module cannot call it.
    StartsStream,

    /// It is timed with its neighbours, though it lacks the `fast` flag.
    Quick,
    /// The words after its two names are a whole command, which may have secrets.
    QuotesCommand,

    /// A sentinel has it too, with its subcommands.
    OnSentinel,
    /// For a subcommand: a sentinel lacks it, though it has the container.
    NotOnSentinel,
}

impl Property {
    #[inline(always)]
    pub(super) const fn bit(self) -> u64 {
        1 << self as u32
    }
}
