//! One of the servers that are compared.

use crate::engine::Server;

/// Two processes of one program differ a little in speed for as long as they live, by where their
/// memory lies. More rounds cannot average that out, but more processes can.
pub struct Contender {
    pub name: String,
    pub processes: Vec<Server>,
}

impl Contender {
    pub fn alone(server: Server) -> Self {
        Self { name: server.name.clone(), processes: vec![server] }
    }
}

/// A round's turns: a contender's index, and its process. Each round another goes first, and once
/// all have, each moves on to its next process.
pub fn turns(contenders: &[Contender], round: usize) -> impl Iterator<Item = (usize, &Server)> {
    let count = contenders.len();
    (0..count).map(move |turn| {
        let index = (turn + round) % count;
        let processes = &contenders[index].processes;
        (index, &processes[round / count % processes.len()])
    })
}

/// The rounds that it takes for every process to go first.
pub fn cycle(contenders: &[Contender]) -> usize {
    contenders.len() * contenders.iter().map(|it| it.processes.len()).max().unwrap_or(1)
}
