//! The spans of a send and of a delivery, named by OpenTelemetry's conventions for messaging.

use tracing::{Span, info_span};

use crate::{Message, Received};

/// The span of a send, and the message with that span's W3C trace context unless it has one.
pub(crate) fn of_send(topic: &str, message: Message) -> (Span, Message) {
    let span = info_span!(
        "send",
        otel.kind = "producer",
        messaging.system = "rocketmq",
        messaging.destination.name = topic,
    );
    #[cfg(feature = "opentelemetry")]
    let message = context::inject(&span, message);
    (span, message)
}

/// The span of a delivery, as a child of the one that sent the message.
pub(crate) fn of_delivery(message: &Received) -> Span {
    let span = info_span!(
        "process",
        otel.kind = "consumer",
        messaging.system = "rocketmq",
        messaging.destination.name = message.topic(),
        messaging.message.id = message.id(),
        attempt = message.attempt(),
    );
    #[cfg(feature = "opentelemetry")]
    context::adopt(&span, message);
    span
}

#[cfg(feature = "opentelemetry")]
mod context {
    use std::collections::HashMap;

    use opentelemetry::propagation::TextMapPropagator;
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing::Span;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use crate::{Message, Received};

    const PARENT: &str = "traceparent";
    const STATE: &str = "tracestate";

    pub(super) fn inject(span: &Span, message: Message) -> Message {
        if span.is_disabled() || message.property(PARENT).is_some() {
            return message;
        }
        let mut carrier = HashMap::new();
        TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
        let given = carrier.iter().filter(|(_, value)| !value.is_empty());
        given.fold(message, |message, (name, value)| message.with_property(name, value))
    }

    pub(super) fn adopt(span: &Span, message: &Received) {
        if !span.is_disabled() && message.property(PARENT).is_some() {
            let field = |name: &str| Some((name.to_owned(), message.property(name)?.to_owned()));
            let carrier: HashMap<_, _> = [PARENT, STATE].into_iter().filter_map(field).collect();
            // It fails only if the subscriber has no OpenTelemetry layer.
            _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
        }
    }
}
