//! Generated codes: integers from leased blocks, through a keyed permutation of all 7-character base62 strings.

use std::ops::Range;

use aes::Aes256;
use fpe::ff1::{FF1, FlexibleNumeralString};

use super::store::{Store, StoreError};
use crate::link::Code;

const ALPHABET: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const LENGTH: u32 = 7;
const BLOCK_CODES: u64 = 10_000;
const BLOCKS: u64 = 62u64.pow(LENGTH) / BLOCK_CODES;

pub struct Codes {
    permutation: FF1<Aes256>,
    leased: Range<u64>,
    store: Store,
}

impl Codes {
    pub async fn new(store: Store) -> Result<Self, StoreError> {
        Ok(Self { permutation: permutation(&store.code_key().await?), leased: 0..0, store })
    }

    /// A code that no writer has generated before. An alias may still have taken it.
    pub async fn next(&mut self) -> Result<Code, StoreError> {
        loop {
            if let Some(number) = self.leased.next() {
                return Ok(spell(&self.permutation, number));
            }
            // At random, so that a restored backup does not walk straight back over codes that are already printed.
            let block = rand::random_range(0..BLOCKS);
            if self.store.lease_block(block as i64).await? {
                self.leased = block * BLOCK_CODES..(block + 1) * BLOCK_CODES;
            }
        }
    }
}

fn permutation(key: &[u8]) -> FF1<Aes256> {
    FF1::new(key, ALPHABET.len() as u32).expect("62 is a valid radix")
}

fn spell(permutation: &FF1<Aes256>, number: u64) -> Code {
    let digits: Vec<u16> = (0..LENGTH).rev().map(|place| (number / 62u64.pow(place) % 62) as u16).collect();
    let digits: Vec<u16> =
        permutation.encrypt(&[], &FlexibleNumeralString::from(digits)).expect("the digits are in range").into();
    let text: String = digits.into_iter().map(|digit| char::from(ALPHABET[usize::from(digit)])).collect();
    Code::parse(&text).expect("letters and digits make a code")
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn neighbouring_numbers_give_unrelated_codes_that_depend_on_the_key() {
        let codes = |key: u8| {
            let permutation = permutation(&[key; 32]);
            (0..1000).map(|number| spell(&permutation, number).to_string()).collect::<HashSet<_>>()
        };
        let first = codes(1);
        assert_eq!(first.len(), 1000);
        assert!(first.iter().all(|code| code.len() == 7));
        assert_eq!(first.iter().map(|code| &code[..1]).collect::<HashSet<_>>().len(), 62);
        assert!(first.is_disjoint(&codes(2)));
    }
}
