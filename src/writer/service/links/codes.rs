//! Generated codes: integers from leased blocks, through a keyed permutation of all 7-character base62 strings.

use std::collections::HashSet;
use std::ops::Range;

use aes::Aes256;
use fpe::ff1::{FF1, FlexibleNumeralString};
use rand::distr::{Alphanumeric, SampleString};

use crate::link::Code;
use crate::writer::model::CodeSpec;
use crate::writer::store::{Store, StoreError};

const ALPHABET: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const LENGTH: u32 = Code::GENERATED_LEN as u32;
const BLOCK_CODES: u64 = 10_000;
const BLOCKS: u64 = 62u64.pow(LENGTH) / BLOCK_CODES;

pub struct CodeGenerator {
    permutation: FF1<Aes256>,
    leased: Range<u64>,
    offensive: OffensiveWords,
    store: Store,
}

impl CodeGenerator {
    pub fn new(store: Store, key: &[u8]) -> Self {
        Self { permutation: permutation(key), leased: 0..0, offensive: OffensiveWords::new(), store }
    }

    /// Returns the requested alias, or else a code that no writer has generated before. A generated code may still
    /// clash with an existing alias.
    pub async fn code_for(&mut self, spec: &CodeSpec) -> Result<Code, StoreError> {
        let random_len = match spec {
            CodeSpec::Alias(alias) | CodeSpec::Erased(alias) => return Ok(alias.clone()),
            CodeSpec::Generated { len } => len - Code::GENERATED_LEN,
        };
        loop {
            for number in &mut self.leased {
                let code =
                    encode(&self.permutation, number) + &Alphanumeric.sample_string(&mut rand::rng(), random_len);
                if !self.offensive.is_in(&code) {
                    return Ok(Code::parse(&code).expect("letters and digits make a code"));
                }
            }
            // Blocks are picked at random, so that a database restored from a backup is unlikely to hand out the same
            // codes again.
            let block = rand::random_range(0..BLOCKS);
            if self.store.lease_block(block as i64).await? {
                self.leased = block * BLOCK_CODES..(block + 1) * BLOCK_CODES;
            }
        }
    }
}

/// Words that a generated code must not contain. Most are from the Sqids project's list, which covers several languages
/// and spellings with digits.
struct OffensiveWords(HashSet<&'static str>);

impl OffensiveWords {
    fn new() -> Self {
        let listed = include_str!("offensive_words.txt").lines().filter(|line| !line.starts_with('#'));
        Self(listed.chain(["ass", "fag", "kkk", "sex", "nazi"]).collect())
    }

    fn is_in(&self, code: &str) -> bool {
        let code = code.to_ascii_lowercase();
        (0..code.len()).any(|start| (start + 3..=code.len()).any(|end| self.0.contains(&code[start..end])))
    }
}

fn permutation(key: &[u8]) -> FF1<Aes256> {
    FF1::new(key, ALPHABET.len() as u32).expect("62 is a valid radix")
}

fn encode(permutation: &FF1<Aes256>, number: u64) -> String {
    let digits: Vec<u16> = (0..LENGTH).rev().map(|place| (number / 62u64.pow(place) % 62) as u16).collect();
    let digits: Vec<u16> =
        permutation.encrypt(&[], &FlexibleNumeralString::from(digits)).expect("the digits are in range").into();
    digits.into_iter().map(|digit| char::from(ALPHABET[usize::from(digit)])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offensive_words_are_found_in_any_case_and_place() {
        let offensive = OffensiveWords::new();
        assert_eq!(
            ["ShiTx12", "x1sh1t2", "12xPoRn", "7fK2mQx"].map(|code| offensive.is_in(code)),
            [true, true, true, false]
        );
    }

    #[test]
    fn neighbouring_numbers_give_unrelated_codes_that_depend_on_the_key() {
        let codes = |key: u8| {
            let permutation = permutation(&[key; 32]);
            (0..1000).map(|number| encode(&permutation, number)).collect::<HashSet<_>>()
        };
        let first = codes(1);
        assert_eq!(first.len(), 1000);
        assert!(first.iter().all(|code| code.len() == 7));
        assert_eq!(first.iter().map(|code| &code[..1]).collect::<HashSet<_>>().len(), 62);
        assert!(first.is_disjoint(&codes(2)));
    }
}
