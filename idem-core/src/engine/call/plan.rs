//! A call before it starts: its key, its options and its store.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::context::CallContext;
use crate::KeyHash;
use crate::engine::catalogue::Sighting;
use crate::engine::catalogue::declaration::Declaration;
use crate::engine::compare::origin::{Origin, own_types};
use crate::engine::compare::rekeyed::NewField;
use crate::engine::error::{Error, ErrorKind};
use crate::engine::idem::Idem;
use crate::engine::input::finish_key;
use crate::engine::key::Key;
use crate::engine::key::canonical::Exemption;
use crate::engine::key::fields::{Fields, Order};
use crate::engine::key::survey::Survey;
use crate::engine::protocol::{Keeping, Request};
use crate::engine::record::format::Retention;
use crate::engine::record::kept::Arguments;
use crate::engine::time::millis;
use crate::engine::value::{Outline, Value};

/// The most bytes of arguments that `resume` keeps. Each renewal of the lease writes them again.
const MAX_ARGUMENTS: usize = 1 << 20;

/// A call's options. The first fault is kept until the call starts.
#[must_use]
pub struct Plan {
    request: Result<Request, Error>,
    store: Option<Cow<'static, Idem>>,
    /// The same call under each earlier key that covers it.
    earlier: Vec<Arc<Request>>,
    sighting: Option<Sighting>,
    /// The key of the effect that this one undoes, or is undone by.
    opposite: Option<KeyHash>,
    deadline: Option<SystemTime>,
    is_sync: bool,
}

/// A function under the attribute, and the store that one call of it goes to.
#[derive(Debug)]
pub struct Target {
    declaration: &'static Declaration,
    closure: &'static str,
    store: Option<Cow<'static, Idem>>,
}

impl Target {
    /// Finds the call's store. `closure` is the type name of a closure in the function, and `store`
    /// is the value of the `store` option.
    #[inline]
    #[must_use]
    pub fn new(
        declaration: &'static Declaration,
        closure: &'static str,
        store: Option<&Idem>,
    ) -> Self {
        Self { declaration, closure, store: store.cloned().map(Cow::Owned).or_else(Idem::current) }
    }

    /// Starts one of the declared keys. The key's forms are surveyed for the catalogue, unless the
    /// store dies with the process and so never meets a deploy.
    #[inline]
    #[must_use]
    pub fn fields(&self, name: &str) -> Fields {
        let mut fields = Fields::new(name, Order::Sorted);
        let survey = |_| Box::new(Survey::within(self.closure, (self.declaration.inner_item)()));
        fields.survey = self.store.as_ref().filter(|idem| idem.0.local.is_none()).map(survey);
        fields
    }
}

impl Plan {
    /// A call with the default options.
    #[inline]
    pub fn new(key: Result<Key, Error>) -> Self {
        Self {
            request: key.map(Request::new),
            store: None,
            earlier: Vec::new(),
            sighting: None,
            opposite: None,
            deadline: None,
            is_sync: false,
        }
    }

    /// A call with the default options, whose key is one that `target` declares.
    #[inline]
    pub fn declared(target: &Target, fields: &mut Fields) -> Self {
        let &Target { declaration, closure, .. } = target;
        let sighting = fields.survey.take().map(|it| Sighting {
            declaration,
            closure,
            surveys: vec![*it],
            result: Outline::default,
        });
        Self { sighting, ..Self::new(finish_key(fields)) }
    }

    /// Gives the call the store that `target` found.
    #[inline]
    pub fn aim(&mut self, target: Target) {
        self.store = target.store;
        match target.declaration.opposite() {
            Ok(None) => {}
            Ok(Some(opposite)) => self.alternate_with(opposite),
            Err(fault) => self.fail(fault),
        }
    }

    /// Has the call take turns with the effect called `effect`, which has the same key fields.
    pub(crate) fn alternate_with(&mut self, effect: &str) {
        self.opposite = self.request.as_ref().ok().map(|request| request.key.hash_as(effect));
    }

    /// Adds one `was` option. `earlier` is the call as the earlier build would have planned it, or
    /// `None` if `when` excludes this call.
    pub fn was(&mut self, earlier: Option<Self>) {
        let (request, sighting) = earlier.map(|plan| (plan.request, plan.sighting)).unzip();
        if let Some(own) = &mut self.sighting {
            own.surveys
                .push(sighting.flatten().and_then(|mut it| it.surveys.pop()).unwrap_or_default());
        }
        let (Some(request), Ok(own)) = (request, &self.request) else { return };
        match request {
            Err(error) => self.request = Err(error),
            // The keys are equal if the new fields are `None`. The `was` plan's checks then apply,
            // since the record may come from an earlier call that had those fields.
            Ok(request) if request.key == own.key => {
                let checks = request.checks.clone();
                self.edit(|own| own.checks = checks);
            }
            Ok(request) if self.earlier.iter().any(|it| it.key == request.key) => {}
            Ok(request) => self.earlier.push(Arc::new(request)),
        }
    }

    /// Marks this as the plan of a `was`, whose key lacks `new_fields`.
    pub fn precedes(&mut self, new_fields: &'static [NewField], has_when: bool) {
        self.edit(|request| (request.new_fields, request.is_covered) = (new_fields, has_when));
    }

    #[inline]
    fn request(&mut self) -> Option<&mut Request> {
        self.request.as_mut().ok()
    }

    #[inline]
    fn edit(&mut self, edit: impl FnOnce(&mut Request)) {
        self.request().map(edit);
    }

    pub(crate) fn store(&mut self, idem: &Idem) {
        self.store = Some(Cow::Owned(idem.clone()));
    }

    /// The `ttl` option, where `None` is for ever.
    pub fn ttl(&mut self, ttl: Option<Duration>) {
        let retention = ttl.map_or(Retention::Forever, |ttl| Retention::For(millis(ttl)));
        self.edit(|request| request.retention = retention);
    }

    /// The `wait` option.
    pub fn wait(&mut self, wait: Duration) {
        self.edit(|request| request.wait = millis(wait));
    }

    /// The `deadline` option.
    pub fn deadline(&mut self, deadline: SystemTime) {
        self.deadline = Some(deadline);
    }

    /// Says that the caller blocks its thread for the whole call.
    pub fn blocks(&mut self) {
        self.is_sync = true;
    }

    /// The `rerun_within` option.
    pub fn rerun_within(&mut self, window: Duration) {
        self.edit(|request| request.rerun_within = Some(millis(window)));
    }

    /// Says that there is a `recover` to ask.
    pub fn recovers(&mut self) {
        self.edit(|request| request.recovers = true);
    }

    /// Compares the function's origin.
    #[inline]
    pub fn origin(&mut self, origin: &Origin, closure: &'static str, parameters: &[&dyn Display]) {
        self.edit(|request| request.origin = origin.hash(closure, parameters));
    }

    /// The arguments that the `skip` option names.
    #[inline]
    pub fn skipped(&mut self, names: &'static [&'static str]) {
        self.edit(|request| request.checks.skipped = names);
    }

    /// Compares the type of a generic argument, whose text does not tell `Usd(40)` from `Eur(40)`.
    pub fn check_type(&mut self, name: &str, type_name: &str) {
        self.check(name, Some(&own_types(type_name)), &[]);
    }

    /// Adds a value to compare, apart from its `exemptions`. `None` stands for an argument that is
    /// the `Idem`, which is not compared.
    #[inline]
    pub fn check<T: Serialize + ?Sized>(
        &mut self,
        name: &str,
        value: Option<&T>,
        exemptions: &[Exemption],
    ) {
        if let Some(value) = value
            && let Some(request) = self.request()
            && let Err(cause) = request.checks.add(request.key.hash(), name, value, exemptions)
        {
            let name = name.escape_debug();
            let fault = format!("cannot compare `{name}`, which {cause}. Put it in `skip`");
            self.fail(&fault);
        }
    }

    #[cold]
    fn fail(&mut self, fault: &str) {
        if let Ok(request) = &self.request {
            let key = &request.key;
            self.request = Err(Error::about(ErrorKind::BadKey, key.effect(), key.hash(), fault));
        }
    }

    /// The `resume` option. `arguments` is a tuple with an item for each of `names`, if there are any.
    pub fn resume(&mut self, names: &[&str], arguments: &impl Serialize) {
        let value = Value::encode(arguments, MAX_ARGUMENTS);
        if let Some(fault) = value.encoding.fault(&value.bytes) {
            return self.fail(&format!(
                "cannot keep its arguments, of at most 1 MiB, for `resume`: {fault}"
            ));
        }
        let arguments =
            Arguments { names: names.iter().map(|name| (*name).into()).collect(), value };
        let keeping =
            Keeping { arguments, enclosing: CallContext::enclosing(), error: OnceLock::new() };
        self.edit(|request| request.keeping = Some(Box::new(keeping)));
    }

    /// The `max_attempts` option.
    pub fn max_attempts(&mut self, attempts: u32) {
        self.edit(|request| request.max_attempts = attempts);
    }

    pub(crate) fn check_meaning(&mut self, name: &str, bytes: &[u8], meaning: Option<&[u8]>) {
        self.edit(|request| request.checks.add_meaning(request.key.hash(), name, bytes, meaning));
    }

    pub(crate) fn check_bytes(&mut self, name: &str, bytes: &[u8]) {
        self.edit(|request| request.checks.add_bytes(request.key.hash(), name, bytes));
    }

    /// Tells the catalogue what the result looks like.
    #[inline]
    pub(super) fn returning(mut self, outline: fn() -> Outline) -> Self {
        if let Some(sighting) = &mut self.sighting {
            sighting.result = outline;
        }
        self
    }

    /// Finds the store, on the caller's thread.
    #[inline]
    pub(crate) fn start(self) -> Result<CallContext, Error> {
        let request = Arc::new(self.request?);
        let Some(idem) = self.store.or_else(Idem::current) else {
            let fault = "has no store. Call `Idem::open(url)?.install()?` at start-up, or give it \
                         `store = ..`. A test's `Sandbox` serves only its own thread, while it lives";
            let key = &request.key;
            return Err(Error::about(ErrorKind::NoStore, key.effect(), key.hash(), fault));
        };
        let mut context = CallContext::new(idem, request)?;
        let catalogue = &context.idem.0.catalogue;
        context.sighting = self.sighting.filter(|it| !catalogue.admits(it)).map(Arc::new);
        context.earlier = self.earlier;
        context.opposite = self.opposite;
        context.deadline = self.deadline;
        context.is_sync = self.is_sync;
        context.heed_deadline().map_err(|error| context.refused(error))?;
        context.heed_reconciler().and(Ok(context))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.as_ref().map(|request| &request.key).fmt(f)
    }
}
