# Generated from crates/efs-api by `cargo xtask docs`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sharedvolumes.aws-efs.managed.openshift.io
spec:
  group: aws-efs.managed.openshift.io
  names:
    kind: SharedVolume
    plural: sharedvolumes
    shortNames:
    - sv
    singular: sharedvolume
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.claimRef.name
      name: Claim
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Asks for a claim on an access point that exists.
        properties:
          spec:
            properties:
              accessPointID:
                description: An edit is undone.
                pattern: ^fsap-[0-9a-f]+$
                type: string
              fileSystemID:
                description: An edit is undone.
                pattern: ^fs-[0-9a-f]+$
                type: string
            required:
            - accessPointID
            - fileSystemID
            type: object
          status:
            nullable: true
            properties:
              claimRef:
                nullable: true
                properties:
                  kind:
                    type: string
                  name:
                    type: string
                required:
                - kind
                - name
                type: object
              message:
                nullable: true
                type: string
              phase:
                description: "`Ready`, `Deleting` or `Failed`."
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: SharedVolume
        type: object
    served: true
    storage: true
    subresources:
      status: {}
