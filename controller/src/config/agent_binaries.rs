//! Finds the agent binaries that new hosts download from this controller.
//!
//! The search runs at each request, so that an upgrade or a new file needs no restart.

use std::fs::File;
use std::path::{Path, PathBuf};

use elf::endian::LittleEndian;
use elf::file::Class;
use elf::{ElfStream, abi};
use lastrites_model::api::AgentOffer;

use crate::error::StartError;

const NAME: &str = "lastrites-agent";

struct Arch {
    /// As `uname -m` prints it on Linux.
    name: &'static str,
    machine: u16,
}

const ARCHES: [Arch; 2] =
    [Arch { name: "x86_64", machine: abi::EM_X86_64 }, Arch { name: "aarch64", machine: abi::EM_AARCH64 }];

pub(crate) struct AgentBinary {
    pub(crate) offer: AgentOffer,
    /// The file that was inspected. It stays valid even if an upgrade replaces the path.
    pub(crate) file: File,
}

#[derive(Clone)]
pub(crate) struct AgentBinaries {
    /// In order of preference.
    candidates: Vec<PathBuf>,
}

impl AgentBinaries {
    /// Without a directory, uses the agents that were installed with the running program.
    pub(crate) fn new(directory: Option<&Path>) -> Result<Self, StartError> {
        match directory {
            Some(directory) => {
                directory.read_dir().map_err(StartError::cannot("read --agent-dir", directory))?;
                Ok(Self::in_directory(directory, None))
            }
            None => {
                let program = std::env::current_exe().ok();
                Ok(program.as_deref().and_then(Path::parent).map_or(Self { candidates: Vec::new() }, Self::next_to))
            }
        }
    }

    fn next_to(bin: &Path) -> Self {
        Self::in_directory(bin, Some(&bin.join("../lib/lastrites")))
    }

    /// The name without an architecture comes last: in /usr/bin, that file is from the agent's own package, which
    /// may be older.
    fn in_directory(directory: &Path, lib: Option<&Path>) -> Self {
        let named = |directory: &Path| ARCHES.map(|arch| directory.join(format!("{NAME}-{}", arch.name)));
        Self { candidates: [directory].into_iter().chain(lib).flat_map(named).chain([directory.join(NAME)]).collect() }
    }

    /// Returns the best binary for each architecture. Does blocking I/O.
    pub(crate) fn find(&self) -> Vec<AgentBinary> {
        let mut found: Vec<_> = self.candidates.iter().filter_map(|path| inspect(path)).collect();
        found.sort_by_key(|agent| (agent.offer.arch.clone(), !agent.offer.is_static));
        found.dedup_by(|worse, better| worse.offer.arch == better.offer.arch);
        found
    }
}

/// Reads the architecture from the ELF header, because a file name can be wrong. A file that is still being
/// copied lacks the section table at its end, and is skipped.
fn inspect(path: &Path) -> Option<AgentBinary> {
    // Opening a FIFO would hang.
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let elf = ElfStream::<LittleEndian, _>::open_stream(&file).ok()?;
    let is_executable = elf.ehdr.class == Class::ELF64 && [abi::ET_EXEC, abi::ET_DYN].contains(&elf.ehdr.e_type);
    let arch = ARCHES.iter().find(|arch| is_executable && arch.machine == elf.ehdr.e_machine)?;
    let is_static = elf.segments().iter().all(|segment| segment.p_type != abi::PT_INTERP);
    let offer = AgentOffer { arch: arch.name.to_owned(), is_static, bytes: file.metadata().ok()?.len() };
    Some(AgentBinary { offer, file })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// A minimal ELF file: a header, one segment and one section.
    fn program(machine: u16, segment: u32) -> Vec<u8> {
        let mut bytes = vec![0; 64 + 56 + 64];
        let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
        put(0, b"\x7fELF\x02\x01\x01");
        for (at, field) in [(16, abi::ET_DYN), (18, machine), (32, 64), (40, 120), (54, 56), (56, 1), (58, 64), (60, 1)]
        {
            put(at, &field.to_le_bytes());
        }
        put(64, &segment.to_le_bytes());
        bytes
    }

    fn offers(agents: &AgentBinaries) -> Vec<String> {
        agents
            .find()
            .into_iter()
            .map(|AgentBinary { offer, .. }| format!("{} {}", offer.arch, offer.is_static))
            .collect()
    }

    #[test]
    fn a_static_agent_is_preferred_wherever_it_was_installed_and_whatever_it_is_called() {
        let root = tempfile::tempdir().unwrap();
        let (bin, lib) = (root.path().join("bin"), root.path().join("lib/lastrites"));
        [&bin, &lib].into_iter().for_each(|directory| fs::create_dir_all(directory).unwrap());
        let agents = AgentBinaries::next_to(&bin);
        assert!(offers(&agents).is_empty());

        fs::write(bin.join("lastrites-agent-x86_64"), program(abi::EM_X86_64, abi::PT_INTERP)).unwrap();
        assert_eq!(offers(&agents), ["x86_64 false"]);
        fs::write(lib.join("lastrites-agent-x86_64"), program(abi::EM_X86_64, abi::PT_LOAD)).unwrap();
        fs::write(bin.join("lastrites-agent"), program(abi::EM_AARCH64, abi::PT_LOAD)).unwrap();
        assert_eq!(offers(&agents), ["aarch64 true", "x86_64 true"]);
    }

    #[test]
    fn a_truncated_file_a_script_or_an_unknown_architecture_is_not_offered() {
        let directory = tempfile::tempdir().unwrap();
        let agents = AgentBinaries::new(Some(directory.path())).unwrap();
        let whole = program(abi::EM_X86_64, abi::PT_LOAD);
        for bytes in [&whole[..150], b"", b"#!/bin/sh\n", &program(abi::EM_RISCV, abi::PT_LOAD)] {
            fs::write(directory.path().join("lastrites-agent-x86_64"), bytes).unwrap();
            assert!(offers(&agents).is_empty());
        }
    }
}
