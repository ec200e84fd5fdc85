//! XPath locators for the parts of a page. `a + &b` finds `b` inside `a`.

pub const MAIN: &str = "//main";
pub const HEADING: &str = "//h1";
pub const NOTICE: &str = "//*[@id='notice']";
pub const ALERT: &str = "//*[@role='alert']";
pub const WHY: &str = "//*[@id='why']";

pub fn button(label: &str) -> String {
    format!("//button[normalize-space()='{label}']")
}

pub fn link(label: &str) -> String {
    format!("//a[normalize-space()='{label}']")
}

pub fn tab(label: &str) -> String {
    format!("//nav{}", link(label))
}

/// The element that opens a menu or a collapsed section.
pub fn summary(label: &str) -> String {
    format!("//summary[normalize-space()='{label}']")
}

/// The control whose label starts with these words.
pub fn field(label: &str) -> String {
    let control = "*[self::input or self::textarea or self::select]";
    format!("//label[starts-with(normalize-space(), '{label}')]//{control}")
}

pub fn checkbox(name: &str) -> String {
    format!("//input[@type='checkbox'][@aria-label='{name}']")
}

/// The table rows that contain an element with exactly this text.
pub fn row(text: &str) -> String {
    format!("//tbody/tr[.//*[normalize-space()='{text}']]")
}

pub fn section(heading: &str) -> String {
    format!("//section[.//h2[starts-with(normalize-space(), '{heading}')]]")
}

/// The value of this term in a description list.
pub fn fact(term: &str) -> String {
    format!("//dt[normalize-space()='{term}']/following-sibling::dd[1]")
}
