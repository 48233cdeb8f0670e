//! Changing one value of a line of JSON. Nearly all changes to its bytes would stop at the syntax.

use fastrand::Rng;
use serde_json::{Value, json};

/// The ends of the ranges of ports, LIDs and integers.
const EDGES: [u64; 16] =
    [0, 1, 2, 7, 16, 254, 255, 256, 0xbfff, 0xc000, 0xffff, 1 << 30, 0xffff_ffff, 1 << 32, 1 << 63, u64::MAX];

/// Adds the JSON pointer of `value`, which is `here`, and those of all that is in it.
fn pointers(value: &Value, here: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            for (at, item) in items.iter().enumerate() {
                pointers(item, format!("{here}/{at}"), all);
            }
        }
        Value::Object(fields) => {
            for (key, item) in fields {
                pointers(item, format!("{here}/{key}"), all);
            }
        }
        _ => {}
    }
    all.push(here);
}

/// `None` if the line that it chose is not JSON. `mutate` changes the bytes of a string.
pub fn mutate_json(input: &[u8], random: &mut Rng, mutate: impl FnOnce(&mut Vec<u8>)) -> Option<Vec<u8>> {
    let mut lines: Vec<Vec<u8>> = input.split(|&byte| byte == b'\n').map(Vec::from).collect();
    let line = random.choice(lines.iter_mut().filter(|line| !line.is_empty()).collect::<Vec<_>>())?;
    let mut whole = serde_json::from_slice(line).ok().filter(Value::is_object)?;
    let mut all = Vec::new();
    pointers(&whole, String::new(), &mut all);
    let other = whole.pointer(random.choice(&all)?)?.clone();
    let value = whole.pointer_mut(random.choice(&all)?)?;
    let is_alike = std::mem::discriminant(value) == std::mem::discriminant(&other);
    let mutated = |text: &str| {
        let mut bytes = text.into();
        mutate(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    };
    match (&mut *value, random.u8(..8)) {
        (Value::Null, _) => *value = other,
        (_, 0 | 1) if is_alike => *value = other,
        (Value::Bool(truth), _) => *truth = !*truth,
        (Value::Number(number), 2 | 3) if number.is_f64() => {
            *value = json!(random.choice([-1e300, -1.0, 1e-300, 1e300]))
        }
        (Value::Number(_), 2..=4) => *value = json!(random.u8(..12)),
        (Value::Number(_), _) => *value = json!(random.choice(EDGES)),
        // Records and GUIDs in hex have to keep their length.
        (Value::String(text), 2..=5) if text.len() > 4 && text.bytes().skip(2).all(|byte| byte.is_ascii_hexdigit()) => {
            let at = text.ceil_char_boundary(random.usize(2..text.len()));
            text.replace_range(at..=at, &random.digit(16).to_string());
        }
        (Value::String(text), _) => *text = mutated(text),
        (Value::Array(items), 2..=4) => items.extend(random.choice(items.clone())),
        (Value::Array(items), _) => items.retain(|_| random.bool()),
        (Value::Object(fields), kind) => {
            let key = random.choice(fields.keys())?.clone();
            let field = fields.remove(&key)?;
            if kind < 5 {
                fields.insert(mutated(&key), field);
            }
        }
    }
    *line = whole.to_string().into();
    Some(lines.join(&b'\n'))
}
