# Lets a profile follow its Secret when Kustomize renames it, as secretGenerator does.
nameReference:
  - kind: Secret
    fieldSpecs:
      - {group: moorline.dev, kind: ClientProfile, path: spec/authentication/passwordSecretRef/name}
