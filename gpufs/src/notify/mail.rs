//! Mail, through the system's `sendmail`.

use common::{Index, SENDMAIL};

use super::{Message, RunError, program};

pub fn send(notice: &Message) -> Result<(), RunError> {
    let address = notice.email.as_deref().unwrap_or_default();
    // With -i a line of one dot is text. The address is an argument, and is never read from the text.
    let command = [SENDMAIL, "-i", "--", address].map(String::from);
    program::run(&command, &letter(notice, address))
}

/// Returns the mail's headers and body. Of what users choose, the headers have only the address,
/// which `prefs` has checked.
fn letter(notice: &Message, address: &str) -> String {
    let plain = |c: char| if c.is_ascii_graphic() && c != '=' { c } else { '_' };
    let host: String = notice.host.chars().map(plain).collect();
    let news = notice.headline;
    let boards = common::text::shorten(&Index::list(&notice.boards), 60);
    format!(
        "To: {address}\nSubject: [{host}] GPU {boards}: {news}\nAuto-Submitted: auto-generated\n\
         MIME-Version: 1.0\nContent-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n\
         {}\n\nSent by gpulock on {host} at {}.\n`gpulock prefs email=` stops these.\n",
        notice.message, notice.time
    )
}
