//! What is plugged into a port, from PDDR's module page.

use mad_wire::registers;

/// Beyond these, in degrees Celsius, a reading is no temperature. A sensor that is absent often reads as one of the
/// ends of its range.
const COLDEST: f64 = -45.0;
const HOTTEST: f64 = 127.0;
/// SFF-8636 and CMIS count power in 16 bits of a tenth of a microwatt.
const MOST_MICROWATTS: u16 = 6554;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModuleKind {
    ActiveCable,
    OpticalModule,
    PassiveCopper,
    Unplugged,
    Other,
}

impl ModuleKind {
    pub fn name(self) -> &'static str {
        match self {
            ModuleKind::ActiveCable => "active_cable",
            ModuleKind::OpticalModule => "optical_module",
            ModuleKind::PassiveCopper => "passive_copper",
            ModuleKind::Unplugged => "unplugged",
            ModuleKind::Other => "other",
        }
    }
}

/// The light that a module receives or sends, in dBm.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Light {
    /// `None` for a lane that is dark. The link is up, so such a lane belongs to another port or has no sensor.
    pub lanes: Vec<Option<f64>>,
    /// The module's own low and high alarms.
    pub limits: Option<(f64, f64)>,
}

impl Light {
    pub fn weakest(&self) -> Option<f64> {
        self.lanes.iter().flatten().copied().min_by(f64::total_cmp)
    }

    /// The first lane that is past a limit: its number, its power and that limit.
    pub fn out_of_range(&self) -> Option<(usize, f64, f64)> {
        let (low, high) = self.limits?;
        for (lane, dbm) in self.lanes.iter().enumerate() {
            match *dbm {
                Some(dbm) if dbm < low => return Some((lane, dbm, low)),
                Some(dbm) if dbm > high => return Some((lane, dbm, high)),
                _ => {}
            }
        }
        None
    }
}

/// Decodes a signed temperature, whose unit is a degree divided by `parts`. A device without the sensor gives 0.
pub(super) fn celsius(reading: u16, parts: f64) -> Option<f64> {
    let celsius = f64::from(reading as i16) / parts;
    (reading != 0 && celsius > COLDEST && celsius < HOTTEST).then_some(celsius)
}

/// Without its padding, and with each byte that is not printable ASCII spelt out. `None` if it is blank, as a failed
/// read of an EEPROM leaves it.
fn text(bytes: &[u8]) -> Option<String> {
    let is_text = |byte: &u8| !matches!(byte, 0 | b' ' | 0xff);
    let first = bytes.iter().position(is_text)?;
    let last = bytes.iter().rposition(is_text)?;
    let mut text = String::new();
    for &byte in &bytes[first..=last] {
        match byte {
            b' '..=b'~' => text.push(byte.into()),
            _ => text += &format!("\\x{byte:02x}"),
        }
    }
    Some(text)
}

/// A cable's plug or an optical module. It keeps the register's page as it came, which takes less room than the decoded
/// texts would.
#[derive(Clone, Copy, Debug)]
pub struct Module(registers::Module);

impl Module {
    /// `None` for a page that names nothing.
    pub fn of(page: registers::Module) -> Option<Module> {
        let module = Module(page);
        (module.kind() != ModuleKind::Other || module.serial().is_some()).then_some(module)
    }

    pub fn kind(&self) -> ModuleKind {
        match self.0.kind {
            1 => ModuleKind::ActiveCable,
            2 => ModuleKind::OpticalModule,
            3 => ModuleKind::PassiveCopper,
            4 => ModuleKind::Unplugged,
            _ => ModuleKind::Other,
        }
    }

    /// Whether a temperature is to be expected of it.
    pub fn has_electronics(&self) -> bool {
        !matches!(self.kind(), ModuleKind::PassiveCopper | ModuleKind::Unplugged)
    }

    fn text(&self, bytes: &[u8]) -> Option<String> {
        if self.kind() == ModuleKind::Unplugged { None } else { text(bytes) }
    }

    pub fn vendor(&self) -> Option<String> {
        self.text(&self.0.vendor)
    }

    pub fn part(&self) -> Option<String> {
        self.text(&self.0.part)
    }

    pub fn revision(&self) -> Option<String> {
        self.text(&self.0.revision)
    }

    pub fn serial(&self) -> Option<String> {
        self.text(&self.0.serial)
    }

    /// The serial number, unless it is garbled. Only such a one tells one cable from another.
    pub fn identity(&self) -> Option<String> {
        self.serial().filter(|serial| !serial.contains('\\'))
    }

    /// `None` also for an optical module, which does not know its fibre.
    pub fn meters(&self) -> Option<f64> {
        let length = self.0.length;
        let meters = match self.0.identifier {
            5 | 6 | 7 | 8 | 10 => f64::from(length & 0x3f) * 10f64.powi((length >> 6).into()) / 10.0,
            _ => length.into(),
        };
        (meters > 0.0 && self.kind() != ModuleKind::Unplugged).then_some(meters)
    }

    pub fn celsius(&self) -> Option<f64> {
        if self.has_electronics() { celsius(self.0.temperature, 256.0) } else { None }
    }

    /// The module's own high alarm. No module that works in a rack has one below 40 degrees.
    pub fn celsius_limit(&self) -> Option<f64> {
        celsius(self.0.temperature_high, 256.0).filter(|&limit| limit >= 40.0)
    }

    fn dbm(&self, power: u16) -> Option<f64> {
        let dbm = match self.0.power_unit {
            // One microwatt is the least that can be said, and is what a dark lane may show.
            1 if (2..=MOST_MICROWATTS).contains(&power) => 10.0 * (f64::from(power) / 1000.0).log10(),
            // In whole dBm, 0 cannot be told from a lane without a sensor.
            0 if power != 0 && (-29..=8).contains(&(power as i16)) => f64::from(power as i16),
            _ => return None,
        };
        Some((dbm * 100.0).round() / 100.0)
    }

    fn light(&self, powers: [u16; 8], lanes: usize, low: u16, high: u16) -> Light {
        if !self.has_electronics() {
            return Light::default();
        }
        Light {
            lanes: powers.into_iter().take(lanes).map(|power| self.dbm(power)).collect(),
            limits: self.dbm(low).zip(self.dbm(high)).filter(|(low, high)| low < high),
        }
    }

    /// On the first `lanes` lanes.
    pub fn received(&self, lanes: usize) -> Light {
        self.light(self.0.rx_power, lanes, self.0.rx_power_low, self.0.rx_power_high)
    }

    pub fn sent(&self, lanes: usize) -> Light {
        self.light(self.0.tx_power, lanes, self.0.tx_power_low, self.0.tx_power_high)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn optical() -> registers::Module {
        registers::Module { kind: 2, power_unit: 1, ..Default::default() }
    }

    #[test]
    fn texts_lose_their_padding_and_cannot_drive_a_terminal() {
        assert_eq!(text(b"MT 21\x1b[2J\n\xc3   ").unwrap(), r"MT 21\x1b[2J\x0a\xc3");
        assert_eq!(text(b"\0\0A1").unwrap(), "A1");
        assert_eq!([text(&[0; 16]), text(&[b' '; 16]), text(&[0xff; 16])], [None, None, None]);
    }

    #[test]
    fn a_cmis_module_has_a_power_of_ten_in_its_length() {
        let meters = |identifier, length| Module(registers::Module { identifier, length, ..optical() }).meters();
        assert_eq!(
            [meters(8, 15), meters(8, 0x43), meters(6, 0x85), meters(0, 0x85)],
            [1.5, 3.0, 50.0, 133.0].map(Some)
        );
        assert_eq!(meters(0, 0), None);
    }

    #[test]
    fn absurd_temperatures_and_powers_are_unknown_and_raise_no_alarm() {
        let celsius = |temperature| Module(registers::Module { temperature, ..optical() }).celsius();
        assert_eq!([0, 0x7fff, 0x8000, 0xfb00, 0x2d80].map(celsius), [None, None, None, Some(-5.0), Some(45.5)]);

        let rx_power = [1000, 0, 0xffff, 1, 50, 0, 0, 0];
        let page = registers::Module { rx_power, rx_power_low: 100, rx_power_high: 3000, ..optical() };
        let light = Module(page).received(4);
        assert_eq!((&light.lanes[..], light.out_of_range()), (&[Some(0.0), None, None, None][..], None));
        assert_eq!(Module(page).received(8).out_of_range(), Some((4, -13.01, -10.0)));
        // Firmware that repeats the request's unit, and yet answers in dBm.
        let in_dbm = registers::Module { rx_power: [2; 8], rx_power_low: -10i16 as u16, rx_power_high: 5, ..optical() };
        assert_eq!(Module(in_dbm).received(4).out_of_range(), None);
    }
}
