//! Mail, through the system's `sendmail`.

use common::{Index, SENDMAIL};

use super::{Message, RunError, program};

pub fn send(notice: &Message) -> Result<(), RunError> {
    let address = notice.email.as_deref().unwrap_or_default();
    // With -i a line of one dot is text. The address is an argument, and is never read from the text.
    let command = [SENDMAIL, "-i", "--", address].map(String::from);
    program::run(&command, &letter(notice, address))
}

/// Makes a user's text safe in a header, by RFC 2047 unless it is plain.
fn in_header(text: &str) -> String {
    if text.chars().all(|c| c == ' ' || (c.is_ascii_graphic() && c != '=')) {
        return text.into();
    }
    // An encoded word has 75 characters at most.
    let word = |some: &[char]| {
        let bytes = String::from_iter(some).into_bytes();
        format!("=?utf-8?Q?{}?=", String::from_iter(bytes.iter().map(|it| format!("={it:02X}"))))
    };
    Vec::from_iter(Vec::from_iter(text.chars()).chunks(5).map(word)).join("\n ")
}

/// Returns the mail's headers and body. The ledger has checked the address.
fn letter(notice: &Message, address: &str) -> String {
    let plain = |c: char| if c.is_ascii_graphic() && c != '=' { c } else { '_' };
    let host: String = notice.host.chars().map(plain).collect();
    let news = notice.headline;
    let boards = common::text::shorten(&Index::list(&notice.boards), 60);
    let about = match (&notice.job, &notice.name) {
        (Some(job), Some(name)) => format!("job {job} {} ", in_header(&format!("({name}):"))),
        (Some(job), None) => format!("job {job}: "),
        _ if boards.is_empty() => String::new(),
        _ => format!("GPU {boards}: "),
    };
    format!(
        "To: {address}\nSubject: [{host}] {about}{news}\nAuto-Submitted: auto-generated\n\
         MIME-Version: 1.0\nContent-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n\
         {}\n\nSent by gpulock on {host} at {}.\n'gpulock prefs email=' stops these, but for those of --mail-type.\n",
        notice.message, notice.time
    )
}
