//! SSSD's Active Directory provider, which refuses a PAM service that it has not been told of.

use std::fs;
use std::path::PathBuf;

use common::jobs::PAM_SERVICE;

const FILE: &str = "/etc/sssd/sssd.conf";
const SNIPPETS: &str = "/etc/sssd/conf.d";

/// Returns what an administrator must do, if SSSD refuses domain users' jobs. Only root can tell.
pub fn cure() -> Option<String> {
    let snippets = fs::read_dir(SNIPPETS).into_iter().flatten().flatten().map(|it| it.path());
    let files = snippets.filter(|it| it.extension().is_some_and(|it| it == "conf"));
    let texts = files.chain([PathBuf::from(FILE)]).flat_map(fs::read);
    let all = Vec::from_iter(texts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
    refuses_jobs(&all.join("\n")).then(|| {
        format!(
            "add the line 'ad_gpo_map_batch = +{PAM_SERVICE}' to the domain's section of {FILE}, and \
             restart sssd"
        )
    })
}

fn refuses_jobs(config: &str) -> bool {
    let settings = config.lines().filter_map(|line| line.split_once('='));
    let settings =
        Vec::from_iter(settings.map(|(key, value)| (key.trim(), value.trim().to_lowercase())));
    let allows = |(key, value): &(&str, String)| match *key {
        "ad_gpo_access_control" => value != "enforcing",
        "ad_gpo_default_right" => value != "deny",
        "ad_gpo_map_deny" => false,
        _ => key.starts_with("ad_gpo_map_") && value.contains(&format!("+{PAM_SERVICE}")),
    };
    settings.contains(&("access_provider", "ad".into())) && !settings.iter().any(allows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_enforcing_ad_provider_that_lacks_the_service_refuses() {
        for (lines, expected) in [
            ("access_provider = ad", true),
            ("access_provider=AD\r\nad_gpo_access_control = enforcing\r\n", true),
            ("access_provider = ad\n# ad_gpo_map_batch = +gpulock-job", true),
            ("access_provider = ad\nad_gpo_map_batch = +at, +gpulock-job", false),
            ("access_provider = ad\nad_gpo_access_control = permissive", false),
            ("access_provider = ad\nad_gpo_default_right = batch", false),
            ("id_provider = ad\naccess_provider = simple", false),
        ] {
            assert_eq!(refuses_jobs(&format!("[domain/lab]\n{lines}")), expected, "{lines}");
        }
    }
}
