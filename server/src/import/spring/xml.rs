//! Parses one of Spring's XML files.

use encoding_rs::Encoding;
use roxmltree::{Document, Node, ParsingOptions};

/// Far deeper than real files. It bounds every recursion over an element.
const MAX_DEPTH: usize = 50;
/// The declaration is at the start, and is short.
const MAX_DECLARATION_BYTES: usize = 200;

#[derive(Clone, Debug, Default)]
pub struct Element {
    /// The namespace's URI, whatever prefix the file gives it.
    pub namespace: String,
    pub name: String,
    /// Those without a prefix, and those of Spring's `p` namespace.
    pub attributes: Vec<(String, String)>,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    /// A blank value counts as absent.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(key, _)| key == name)?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    /// A file with a DOCTYPE has no namespaces.
    pub fn is_springs(&self, name: &str) -> bool {
        self.name == name
            && (self.namespace.is_empty() || self.namespace.contains("springframework.org/schema/"))
    }

    /// The element itself, and all within it.
    pub fn descendants(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.children.iter().flat_map(Self::descendants)).collect()
    }

    /// The `<prop key="…">` entries within the element.
    pub fn props(&self) -> Vec<(String, String)> {
        let props = self.descendants().into_iter().filter(|element| element.name == "prop");
        props.filter_map(|it| Some((it.attribute("key")?.into(), it.text.trim().into()))).collect()
    }

    fn of(node: Node, depth: usize) -> Result<Self, String> {
        if depth > MAX_DEPTH {
            return Err(format!("has elements nested more than {MAX_DEPTH} deep"));
        }
        let attributes = node.attributes();
        let attributes =
            attributes.filter(|it| it.namespace().is_none_or(|uri| uri.ends_with("/schema/p")));
        let children = node.children().filter(Node::is_element);
        Ok(Self {
            namespace: node.tag_name().namespace().unwrap_or_default().into(),
            name: node.tag_name().name().into(),
            attributes: attributes.map(|it| (it.name().into(), it.value().into())).collect(),
            text: node.children().filter(Node::is_text).filter_map(|it| it.text()).collect(),
            children: children.map(|child| Self::of(child, depth + 1)).collect::<Result<_, _>>()?,
        })
    }
}

/// Returns the root element. With no resolver set, the parser reads no external entity or DTD.
pub fn parse(bytes: &[u8]) -> Result<Element, String> {
    let (text, encoding, has_errors) = declared_encoding(bytes)?.decode(bytes);
    if has_errors || text.contains('\0') {
        return Err(format!("is not {} text; correct the encoding in <?xml …?>", encoding.name()));
    }
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text.trim_start(), options);
    let document = document.map_err(|error| match error {
        roxmltree::Error::UnknownEntityReference(..) => {
            format!("{error}; external entities are never read")
        }
        _ => format!("is not XML: {error}"),
    })?;
    let root = Element::of(document.root_element(), 0)?;
    match root.is_springs("beans") {
        true => Ok(root),
        false => Err(format!("starts with <{}>, and Spring's files with <beans>", root.name)),
    }
}

/// A byte order mark overrides the result.
fn declared_encoding(bytes: &[u8]) -> Result<&'static Encoding, String> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_DECLARATION_BYTES)]);
    let label = || {
        let (declaration, _) = start.trim_start().strip_prefix("<?xml")?.split_once("?>")?;
        declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1)
    };
    let Some(label) = label() else { return Ok(encoding_rs::UTF_8) };
    let encoding = Encoding::for_label_no_replacement(label.as_bytes());
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    encoding.map(Encoding::output_encoding).ok_or_else(|| format!("{label:?} is not an encoding"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_declaration_or_a_bom_names_the_encoding() {
        let text = |label| format!("<?xml version='1.0' encoding = '{label}'?><beans a='对账'/>");
        let gbk = |label| encoding_rs::GBK.encode(&text(label)).0.into_owned();
        let utf_16 = format!("\u{feff}{}", text("UTF-16"));
        let utf_16 = utf_16.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [gbk("GBK"), gbk("gb2312"), format!("\u{feff}{}", text("GBK")).into(), utf_16]
        {
            assert_eq!(parse(&bytes).unwrap().attribute("a"), Some("对账"));
        }
        assert!(parse(&gbk("UTF-8")).unwrap_err().contains("is not UTF-8 text"));
    }

    #[test]
    fn only_a_doctypes_internal_entities_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("entity");
        std::fs::write(&file, "outside").unwrap();
        let with = |body| {
            let entities =
                format!("<!ENTITY a 'in'><!ENTITY b SYSTEM 'file://{}'>", file.display());
            parse(
                format!("<!DOCTYPE beans SYSTEM 'x.dtd' [{entities}]><beans>{body}</beans>")
                    .as_bytes(),
            )
        };
        assert_eq!(with("&a;").unwrap().text, "in");
        assert!(with("&b;").unwrap_err().contains("external entities are never read"));
    }

    #[test]
    fn nesting_is_limited() {
        let deep = ["<beans>".repeat(50_000), "</beans>".repeat(50_000)].concat();
        assert!(parse(deep.as_bytes()).unwrap_err().contains("nested more than"));
    }
}
