//! The watchdog of efs-utils, which renews mounts' certificates and restarts their proxies.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::{sleep, timeout};

pub const PROGRAM: &str = "amazon-efs-mount-watchdog";

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A run this long counts as a recovery.
const STEADY: Duration = Duration::from_secs(10);

/// Keeps it running until the future is dropped. `report` hears of trouble, and of its end.
pub async fn supervise(program: &Path, report: impl Fn(Option<String>)) {
    let mut delay = FIRST_DELAY;
    loop {
        let run = Command::new(program).stdin(Stdio::null()).kill_on_drop(true).status();
        let mut run = std::pin::pin!(run);
        let ended = if let Ok(ended) = timeout(STEADY, &mut run).await {
            ended
        } else {
            report(None);
            delay = FIRST_DELAY;
            run.await
        };
        let problem = match ended {
            Ok(status) => {
                format!("it stopped ({status}); see /var/log/amazon/efs/mount-watchdog.log")
            }
            Err(error) => format!("it cannot be started: {error}"),
        };
        tracing::warn!(retry_in = ?delay, "{PROGRAM}: {problem}");
        report(Some(problem));
        sleep(delay).await;
        delay = LONGEST_DELAY.min(delay * 2);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_that_cannot_start_is_reported_and_retried_ever_more_slowly() {
        let (began, reports) = (Instant::now(), RefCell::new(Vec::new()));
        let report = |problem: Option<String>| {
            assert!(problem.unwrap().contains("cannot be started"));
            reports.borrow_mut().push(began.elapsed().as_secs());
        };
        timeout(Duration::from_secs(100), supervise(Path::new("/nonexistent"), report))
            .await
            .unwrap_err();
        assert_eq!(*reports.borrow(), [0, 0, 1, 3, 7, 15, 31, 61, 91]);
    }
}
