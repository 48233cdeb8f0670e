//! A number that stands for what a policy means.

use super::meaning::{Grants, Meaning, Named};
use crate::digest::Digest;
use crate::{Enforcement, Membership, Policy};

impl Digest {
    fn grants(&mut self, grants: &Grants) {
        self.bytes(&grants.map(|grant| match grant {
            None => 0,
            Some((Membership::Limited, index0)) => 2 + u8::from(index0),
            Some((Membership::Full, index0)) => 4 + u8::from(index0),
            Some((Membership::Both, index0)) => 6 + u8::from(index0),
        }));
    }
}

/// A checksum that is the same in every release and on every machine.
pub fn checksum<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut digest = Digest::default();
    for part in parts {
        digest.bytes(part);
    }
    digest.0
}

impl Policy {
    /// What managers compare to learn whether they would program the same. Names, order and spelling do not count.
    /// A GUID is taken to decide over a switch port, as in rsm.toml, the one format that has both.
    pub fn digest(&self) -> u64 {
        let mut digest = Digest::default();
        digest.number(match self.enforcement {
            Enforcement::Off => 0,
            Enforcement::Inbound => 1,
            Enforcement::Outbound => 2,
            Enforcement::Both => 3,
        });
        self.digest_partitions(digest, self.allow_both)
    }

    /// Tells two sets of partitions apart. Names count here, and the settings under `[policy]` do not.
    pub fn fingerprint(&self) -> u64 {
        let mut names = 0u64;
        for partition in &self.partitions {
            let mut digest = Digest(partition.pkey.0.into());
            digest.bytes(&[partition.exclusive.into()]);
            digest.bytes(partition.name.as_bytes());
            names = names.wrapping_add(digest.0.rotate_left(u32::from(partition.pkey.0)));
        }
        self.digest_partitions(Digest(names), true)
    }

    fn digest_partitions(&self, mut digest: Digest, allow_both: bool) -> u64 {
        let mut partitions: Vec<_> = self.partitions.iter().collect();
        partitions.sort_by_key(|partition| partition.pkey);
        for partition in partitions {
            let meaning = Meaning::of(partition, allow_both);
            digest.bytes(&partition.pkey.0.to_be_bytes());
            digest.bytes(&[partition.sl]);
            digest.grants(&meaning.others);
            digest.number(meaning.named.len() as u64);
            for (named, grants) in &meaning.named {
                let (number, switch, port) = match *named {
                    Named::SwitchPort(switch, port) => (switch.len() as u64, switch, port),
                    Named::Port(guid) => (guid.0, "", 0),
                };
                digest.bytes(&[port]);
                digest.number(number);
                digest.bytes(switch.as_bytes());
                digest.grants(grants);
            }
            let mut groups = partition.groups.clone();
            groups.sort_by_key(|group| group.mgid);
            digest.number(groups.len() as u64);
            for group in groups {
                digest.bytes(&group.mgid.0.to_be_bytes());
                digest.bytes(&[group.mtu.0, group.rate.0, group.sl, group.traffic_class]);
                digest.number(u64::from(group.qkey) << 32 | u64::from(group.flow_label));
            }
        }
        digest.0
    }
}
