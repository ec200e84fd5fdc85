//! Makes one subscription out of those on each link of a cluster.

use futures_util::StreamExt;
use futures_util::stream::{poll_fn, select_all};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::broker::{Command, Event, Subscription};

/// Each command goes to every link. That suits acknowledgements too, since a link ignores the
/// receipts of another.
pub fn merge(mut links: Vec<Subscription>, runtime: &Handle) -> Subscription {
    if links.len() == 1 {
        return links.remove(0);
    }
    let (event_sender, events) = mpsc::unbounded_channel();
    let (commands, mut command_receiver) = mpsc::unbounded_channel::<Command>();
    let mut is_down = vec![false; links.len()];
    let (senders, streams): (Vec<_>, Vec<_>) = links
        .into_iter()
        .enumerate()
        .map(|(index, Subscription { mut events, commands })| {
            (commands, poll_fn(move |cx| events.poll_recv(cx)).map(move |event| (index, event)))
        })
        .unzip();
    let mut link_events = select_all(streams);
    runtime.spawn(async move {
        loop {
            tokio::select! {
                biased;
                command = command_receiver.recv() => {
                    let Some(command) = command else { return };
                    senders.iter().for_each(|link| _ = link.send(command.clone()));
                }
                Some((index, event)) = link_events.next() => {
                    is_down[index] = matches!(event, Event::Down);
                    if !is_down[index] || !is_down.contains(&false) {
                        let _ = event_sender.send(event);
                    }
                }
            }
        }
    });
    Subscription { events, commands }
}
