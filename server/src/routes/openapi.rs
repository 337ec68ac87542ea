//! The OpenAPI document, made from the types that the routes read and write.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

pub(super) struct Document {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

impl Document {
    pub(super) fn new() -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { schemas: settings.into_generator(), paths: Map::new() }
    }

    pub(super) fn add_get<Reply: JsonSchema>(&mut self, path: &str, summary: &str) -> &mut Value {
        let operation = self.operation::<Reply>(summary);
        &mut self.paths.entry(path).or_insert(json!({ "get": operation }))["get"]
    }

    pub(super) fn add_post<Body: JsonSchema, Reply: JsonSchema>(&mut self, path: &str, summary: &str) {
        let mut operation = self.operation::<Reply>(summary);
        operation["requestBody"] = json!({ "required": true, "content": self.content::<Body>() });
        self.paths.insert(path.into(), json!({ "post": operation }));
    }

    fn content<T: JsonSchema>(&mut self) -> Value {
        json!({ "application/json": { "schema": self.schemas.subschema_for::<T>() } })
    }

    fn operation<Reply: JsonSchema>(&mut self, summary: &str) -> Value {
        json!({
            "summary": summary,
            "responses": {
                "200": { "description": "The answer.", "content": self.content::<Reply>() },
                "default": { "description": "An error, as JSON in the form of the route's own protocol." },
            },
        })
    }

    pub(super) fn finish(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": { "title": "cushare serve", "version": env!("CARGO_PKG_VERSION") },
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": { "key": { "type": "http", "scheme": "bearer" } },
            },
            // The key is needed only if the server was given one.
            "security": [{}, { "key": [] }],
        })
    }
}
