//! The ZooKeeper nodes of one mutex.
//!
//! Creating `locks/<hash>` takes the lock. That node has one ephemeral child, named after the
//! owner, so a release deletes a path that no later holder can have. `marks/<hash>` has a child for
//! each app that is waiting. Both are container nodes, which the server removes once they are
//! empty.

use futures_util::future::{try_join, try_join_all};
use taskbell_core::name::{Name, digest};
use zookeeper_client::{Acl, Acls, Client, CreateMode, CreateOptions, Error, MultiWriteError};

use crate::lock::fairness::{LockState, Waiter};

/// The paths of one mutex. This value keeps its client's session open.
#[derive(Clone)]
pub struct Nodes {
    pub client: Client,
    acl: Vec<Acl>,
    lock: String,
    waiters: String,
}

impl Nodes {
    /// The name is hashed because a path can contain neither `/` nor emoji.
    pub fn new(client: Client, acl: Vec<Acl>, home: &str, mutex: &Name) -> Self {
        let hash = digest(&[mutex.as_str()]);
        Self {
            client,
            acl,
            lock: format!("{home}/locks/{hash}"),
            waiters: format!("{home}/marks/{hash}"),
        }
    }

    pub async fn read_lock(&self) -> Result<LockState, Error> {
        let (mut owners, apps) =
            try_join(self.children(&self.lock), self.children(&self.waiters)).await?;
        let mut state = LockState { owner: owners.pop(), ..LockState::default() };
        if apps.is_empty() {
            return Ok(state);
        }
        let waiters = try_join_all(apps.into_iter().map(|app| self.read_waiter(app))).await?;
        // A write is the only way to read the server's clock.
        if let Some(stat) = unless_missing(self.client.set_data(&self.waiters, &[], None).await)? {
            state.now = stat.mtime;
            state.waiters = waiters.into_iter().flatten().collect();
        }
        Ok(state)
    }

    async fn read_waiter(&self, app: String) -> Result<Option<Waiter>, Error> {
        let stat = self.client.check_stat(&format!("{}/{app}", self.waiters)).await?;
        Ok(stat.map(|stat| Waiter { app, first: stat.ctime, latest: stat.mtime }))
    }

    async fn children(&self, path: &str) -> Result<Vec<String>, Error> {
        Ok(unless_missing(self.client.list_children(path).await)?.unwrap_or_default())
    }

    /// The node holds the mutex's name, for an operator to read.
    pub async fn take(&self, mutex: &Name, owner: &str) -> Result<bool, Error> {
        loop {
            let mut both = self.client.new_multi_writer();
            both.add_create(
                &self.lock,
                mutex.as_str().as_bytes(),
                &self.options(CreateMode::Container),
            )?;
            both.add_create(&self.owner(owner), &[], &self.options(CreateMode::Ephemeral))?;
            match both.commit().await.map_err(cause) {
                Ok(_) => return Ok(true),
                Err(Error::NoNode) => self.make_parent(&self.lock).await?,
                // A holder that died leaves the lock's node empty.
                Err(Error::NodeExists) if self.remove_if_empty(&self.lock).await? => {}
                Err(Error::NodeExists) => return Ok(false),
                Err(error) => return Err(error),
            }
        }
    }

    /// Transfers the lock from `before` to `owner`. A session may delete another session's
    /// ephemeral node.
    pub async fn replace(&self, before: &str, owner: &str) -> Result<bool, Error> {
        let mut both = self.client.new_multi_writer();
        both.add_delete(&self.owner(before), None)?;
        both.add_create(&self.owner(owner), &[], &self.options(CreateMode::Ephemeral))?;
        Ok(unless_missing(both.commit().await.map_err(cause))?.is_some())
    }

    pub async fn is_held_by(&self, owner: &str) -> Result<bool, Error> {
        // Only a write needs a majority. A server that is cut off from the others, even the old
        // leader, keeps answering reads for a while.
        Ok(unless_missing(self.client.set_data(&self.owner(owner), &[], None).await)?.is_some())
    }

    pub async fn release(&self, owner: &str) -> Result<(), Error> {
        self.remove_child(&self.lock, &self.owner(owner)).await
    }

    pub async fn add_waiter(&self, app: &str) -> Result<(), Error> {
        let path = format!("{}/{app}", self.waiters);
        if unless_missing(self.client.set_data(&path, &[], None).await)?.is_some() {
            return Ok(());
        }
        loop {
            match self.client.create(&path, &[], &self.options(CreateMode::Ephemeral)).await {
                Ok(_) | Err(Error::NodeExists) => return Ok(()),
                Err(Error::NoNode) => {
                    self.make_parent(&self.waiters).await?;
                    self.client.mkdir(&self.waiters, &self.options(CreateMode::Container)).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn remove_waiter(&self, app: &str) -> Result<(), Error> {
        self.remove_child(&self.waiters, &format!("{}/{app}", self.waiters)).await
    }

    fn options(&self, mode: CreateMode) -> CreateOptions<'_> {
        mode.with_acls(Acls::new(&self.acl))
    }

    fn owner(&self, owner: &str) -> String {
        format!("{}/{owner}", self.lock)
    }

    async fn make_parent(&self, path: &str) -> Result<(), Error> {
        let parent = path.rsplit_once('/').map_or(path, |(parent, _)| parent);
        self.client.mkdir(parent, &self.options(CreateMode::Persistent)).await
    }

    /// Also removes the parent if it is empty. The server's own cleanup of containers is too slow
    /// for apps with many short-lived mutexes, such as one for each order.
    async fn remove_child(&self, parent: &str, child: &str) -> Result<(), Error> {
        let deleted = self.client.delete(child, None);
        let deleted = async { unless_missing(deleted.await) };
        try_join(deleted, self.remove_if_empty(parent)).await?;
        Ok(())
    }

    async fn remove_if_empty(&self, path: &str) -> Result<bool, Error> {
        match self.client.delete(path, None).await {
            Ok(()) | Err(Error::NoNode) => Ok(true),
            Err(Error::NotEmpty) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

pub fn unless_missing<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::NoNode) => Ok(None),
        result => result.map(Some),
    }
}

fn cause(error: MultiWriteError) -> Error {
    let (MultiWriteError::RequestFailed { source }
    | MultiWriteError::OperationFailed { source, .. }) = error;
    source
}
