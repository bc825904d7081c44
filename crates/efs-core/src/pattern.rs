//! Text with variables that stand for a claim's names.

use crate::directory::ClaimNames;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern {
    pub text: String,
    pub pieces: Vec<Piece>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    Literal(String),
    ClaimName,
    Namespace,
    PvName,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let allowed = "the variables are ${.PVC.name}, ${.PVC.namespace} and ${.PV.name}";
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some((literal, opened)) = rest.split_once("${") {
            let (variable, after) =
                opened.split_once('}').ok_or_else(|| format!("a ${{ is not closed; {allowed}"))?;
            pieces.push(Piece::Literal(literal.to_owned()));
            pieces.push(match variable.trim().to_ascii_lowercase().as_str() {
                ".pvc.name" => Piece::ClaimName,
                ".pvc.namespace" => Piece::Namespace,
                ".pv.name" => Piece::PvName,
                _ => return Err(format!("${{{variable}}} is unknown; {allowed}")),
            });
            rest = after;
        }
        pieces.push(Piece::Literal(rest.to_owned()));
        Ok(Self { text: text.to_owned(), pieces })
    }

    /// A missing name is an error: as an empty string it would give every claim one directory.
    pub fn expand(&self, claim: &ClaimNames) -> Result<String, String> {
        let texts = self.pieces.iter().map(|piece| match piece {
            Piece::Literal(text) => Some(text.as_str()),
            Piece::ClaimName => claim.name.as_deref(),
            Piece::Namespace => claim.namespace.as_deref(),
            Piece::PvName => claim.pv.as_deref(),
        });
        let expanded: Option<String> = texts.collect();
        expanded
            .ok_or_else(|| format!("the request does not name the claim; {}", ClaimNames::REMEDY))
    }
}
