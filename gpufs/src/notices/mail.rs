//! Mail, through the system's `sendmail`.

use common::{Index, SENDMAIL};

use super::{Kind, Notice, program};

pub fn send(notice: &Notice) -> Result<(), String> {
    let address = notice.email.as_deref().unwrap_or_default();
    // With -i a line of one dot is text. The address is an argument, and is never read from the text.
    let command = [SENDMAIL, "-i", "--", address].map(String::from);
    program::run(&command, &letter(notice, address))
}

/// Of what users choose, the headers have only the address, which `prefs` has checked.
fn letter(notice: &Notice, address: &str) -> String {
    let plain = |c: char| if c.is_ascii_graphic() && c != '=' { c } else { '_' };
    let host: String = notice.host.chars().map(plain).collect();
    let news = match notice.notice {
        Kind::Turn => "your turn has come",
        Kind::Ending => "your hold is about to end",
        Kind::Ended => "your hold has reached its limit",
        Kind::Reclaimed => "your idle board was reclaimed",
        Kind::Intruded => "someone is on your board",
        Kind::Intruding => "you are on someone else's board",
        Kind::Forced => "an administrator took your board",
        Kind::Blocked => "your board is out of service",
        Kind::Recovery => "your board has a fault",
        Kind::Lost => "your board is lost",
        Kind::Xid => "your board reported an error",
    };
    let boards = common::text::shorten(&Index::list(&notice.boards), 60);
    format!(
        "To: {address}\nSubject: [{host}] GPU {boards}: {news}\nAuto-Submitted: auto-generated\n\
         MIME-Version: 1.0\nContent-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n\
         {}\n\nSent by gpulock on {host} at {}.\n`gpulock prefs email=` stops these.\n",
        notice.message, notice.time
    )
}
