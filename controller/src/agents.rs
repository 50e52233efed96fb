//! The agent binaries that this controller hands to new hosts.
//!
//! They are looked for at each request, so that an upgrade or a new file needs no restart.

use std::fs::File;
use std::path::{Path, PathBuf};

use elf::endian::LittleEndian;
use elf::file::Class;
use elf::{ElfStream, abi};
use lastrites_model::api::AgentOffer;

use crate::StartError;

const NAME: &str = "lastrites-agent";

struct Arch {
    /// What Linux's `uname -m` says.
    name: &'static str,
    /// What Debian, Go and the clouds say.
    alias: &'static str,
    machine: u16,
}

const ARCHES: [Arch; 2] = [
    Arch { name: "x86_64", alias: "amd64", machine: abi::EM_X86_64 },
    Arch { name: "aarch64", alias: "arm64", machine: abi::EM_AARCH64 },
];

pub(crate) struct Agent {
    pub(crate) offer: AgentOffer,
    /// The very file that was inspected, even if an upgrade has replaced it since.
    pub(crate) file: File,
}

#[derive(Clone)]
pub(crate) struct Agents {
    /// The first is preferred.
    candidates: Vec<PathBuf>,
}

impl Agents {
    /// With no folder given, those that were installed with the running program.
    pub(crate) fn new(folder: Option<&Path>) -> Result<Self, StartError> {
        match folder {
            Some(folder) => {
                folder.read_dir().map_err(StartError::cannot("read --agent-dir", folder))?;
                Ok(Self::within(folder, None))
            }
            None => {
                let program = std::env::current_exe().ok();
                Ok(program.as_deref().and_then(Path::parent).map_or(Self { candidates: Vec::new() }, Self::beside))
            }
        }
    }

    fn beside(bin: &Path) -> Self {
        Self::within(bin, Some(&bin.join("../lib/lastrites")))
    }

    /// The bare name comes last: in /usr/bin it is the agent's own package, which may be older.
    fn within(folder: &Path, lib: Option<&Path>) -> Self {
        let named = |folder: &Path| ARCHES.map(|arch| folder.join(format!("{NAME}-{}", arch.name)));
        Self { candidates: [folder].into_iter().chain(lib).flat_map(named).chain([folder.join(NAME)]).collect() }
    }

    /// The best one for each architecture. This blocks.
    pub(crate) fn find(&self) -> Vec<Agent> {
        let mut found: Vec<_> = self.candidates.iter().filter_map(|path| inspect(path)).collect();
        found.sort_by_key(|agent| (agent.offer.arch.clone(), !agent.offer.is_static));
        found.dedup_by(|worse, better| worse.offer.arch == better.offer.arch);
        found
    }
}

impl Agent {
    pub(crate) fn is_for(&self, spelling: &str) -> bool {
        self.offer.arch == ARCHES.iter().find(|arch| arch.alias == spelling).map_or(spelling, |arch| arch.name)
    }
}

/// A file's name proves nothing. One that is still being copied lacks the section table at its end,
/// and so is passed over.
fn inspect(path: &Path) -> Option<Agent> {
    // Opening a FIFO would hang.
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let elf = ElfStream::<LittleEndian, _>::open_stream(&file).ok()?;
    let is_program = elf.ehdr.class == Class::ELF64 && [abi::ET_EXEC, abi::ET_DYN].contains(&elf.ehdr.e_type);
    let arch = ARCHES.iter().find(|arch| is_program && arch.machine == elf.ehdr.e_machine)?;
    let is_static = elf.segments().iter().all(|segment| segment.p_type != abi::PT_INTERP);
    let offer = AgentOffer { arch: arch.name.to_owned(), is_static, bytes: file.metadata().ok()?.len() };
    Some(Agent { offer, file })
}
