//! The account or role that the doctor connects as, and the GRANT statements for it.

use taskbell_backends::store::admin::{Access, Account, Privilege, Role};
use taskbell_backends::store::{Store, StoreError};
use taskbell_migrations::Target;

pub type Grant = (&'static str, Privilege);

pub enum Grantee {
    MySql(Account),
    Postgres(Role),
}

impl Grantee {
    /// Returns `None` for SQLite, which has no accounts.
    pub async fn of(store: &Store, url: &str) -> Result<Option<Self>, StoreError> {
        Ok(match Target::parse(url)? {
            Target::MySql(_) => Some(Self::MySql(store.admin().account().await?)),
            Target::Postgres(_) => Some(Self::Postgres(store.admin().role().await?)),
            Target::Sqlite(_) => None,
        })
    }

    pub fn name(&self) -> &str {
        match self {
            Self::MySql(Account { name, .. }) | Self::Postgres(Role { name, .. }) => name,
        }
    }

    pub async fn access(&self, store: &Store, need: Grant) -> Result<Access, StoreError> {
        match self {
            Self::MySql(_) => store.admin().access(need.0, need.1).await,
            Self::Postgres(role) => Ok(role.access(need.0, need.1)),
        }
    }

    /// The statement that lets it end others' transactions, unless it already may.
    pub fn missing_kill_grant(&self) -> Option<String> {
        let (may_kill, privilege) = match self {
            Self::MySql(it) if it.is_mariadb => (it.may_kill_others, "CONNECTION ADMIN ON *.*"),
            Self::MySql(it) => (it.may_kill_others, "CONNECTION_ADMIN ON *.*"),
            Self::Postgres(it) => (it.may_kill_others, "pg_signal_backend"),
        };
        (!may_kill).then(|| self.statement(privilege))
    }

    /// The statements without which no grant on a table is of use, if it needs any.
    pub fn missing_basics(&self) -> Option<String> {
        let Self::Postgres(role) = self else { return None };
        let statements = Vec::from_iter(role.missing_basics.iter().map(|it| self.statement(it)));
        (!statements.is_empty()).then(|| statements.join(" "))
    }

    pub fn statements(&self, needs: &[Grant]) -> String {
        let schema = match self {
            Self::MySql(account) => quoted(&account.database),
            Self::Postgres(role) => role.schema.clone(),
        };
        Vec::from_iter(by_table(&schema, needs).map(|grant| self.statement(&grant))).join(" ")
    }

    fn statement(&self, grant: &str) -> String {
        match self {
            Self::MySql(account) => {
                let (user, host) = account.name.rsplit_once('@').unwrap_or((&account.name, "%"));
                format!("GRANT {grant} TO {}@{};", quoted(user), quoted(host))
            }
            Self::Postgres(role) => format!("GRANT {grant} TO {};", role.name),
        }
    }
}

/// Returns what goes between GRANT and TO, for each table.
pub fn by_table(schema: &str, needs: &[Grant]) -> impl Iterator<Item = String> {
    let word = |(_, privilege): &Grant| match privilege {
        Privilege::Lock => "UPDATE (id)".into(),
        privilege => format!("{privilege:?}").to_uppercase(),
    };
    needs.chunk_by(|one, next| one.0 == next.0).map(move |of| {
        format!("{} ON {schema}.{}", Vec::from_iter(of.iter().map(word)).join(", "), of[0].0)
    })
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
